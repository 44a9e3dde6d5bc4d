package integration

import (
	"context"
	wire "encoding/binary"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// kafkaProxy stands between one instance and any plaintext cluster, and can hold back chosen kinds of request.
type kafkaProxy struct {
	t *testing.T
	// brokers is what the instance is given.
	brokers string

	mu sync.Mutex
	// fronts has the proxy's port for each broker's address.
	fronts map[string]int32
	// stalls has a channel for each kind that is held back, which resume closes.
	stalls         map[kmsg.Key]chan struct{}
	held, answered map[kmsg.Key]int
}

func startKafkaProxy(t *testing.T, c cluster) *kafkaProxy {
	p := &kafkaProxy{t: t, fronts: map[string]int32{}, stalls: map[kmsg.Key]chan struct{}{}, held: map[kmsg.Key]int{}, answered: map[kmsg.Key]int{}}
	first, _, _ := strings.Cut(c.brokers, ",")
	p.brokers = "127.0.0.1:" + strconv.Itoa(int(p.front(first)))
	return p
}

// stall holds back requests of a kind. After resume they reach the broker, even if their sender has died.
func (p *kafkaProxy) stall(kind kmsg.Key) (resume func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stalls[kind] = make(chan struct{})
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		close(p.stalls[kind])
		delete(p.stalls, kind)
	}
}

// counts returns how many requests of a kind have been held back, and how many answered.
func (p *kafkaProxy) counts(kind kmsg.Key) (held, answered int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.held[kind], p.answered[kind]
}

func (p *kafkaProxy) front(broker string) int32 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if port, open := p.fronts[broker]; open {
		return port
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	context.AfterFunc(p.t.Context(), func() { _ = listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go p.serve(client, broker)
		}
	}()
	p.fronts[broker] = int32(listener.Addr().(*net.TCPAddr).Port)
	return p.fronts[broker]
}

// serve passes on one request at a time, as a broker handles them.
func (p *kafkaProxy) serve(client net.Conn, broker string) {
	defer client.Close()
	upstream, err := net.Dial("tcp", broker)
	if err != nil {
		return
	}
	defer upstream.Close()
	for {
		request, err := readFrame(client)
		if err != nil {
			return
		}
		kind, version := kmsg.Key(wire.BigEndian.Uint16(request)), int16(wire.BigEndian.Uint16(request[2:]))
		if !p.admit(kind) || writeFrame(upstream, request) != nil {
			return
		}
		response, err := readFrame(upstream)
		if err != nil {
			return
		}
		p.mu.Lock()
		p.answered[kind]++
		p.mu.Unlock()
		if kind == kmsg.Metadata || kind == kmsg.FindCoordinator {
			response = p.readdress(kind, version, response)
		}
		if writeFrame(client, response) != nil {
			return
		}
	}
}

// admit waits out a stall, and reports false if the test ends first.
func (p *kafkaProxy) admit(kind kmsg.Key) bool {
	p.mu.Lock()
	resumed := p.stalls[kind]
	if resumed == nil {
		p.mu.Unlock()
		return true
	}
	p.held[kind]++
	p.mu.Unlock()
	select {
	case <-resumed:
		return true
	case <-p.t.Context().Done():
		return false
	}
}

// readdress puts the proxy's addresses in place of the brokers', or the client would go around it.
func (p *kafkaProxy) readdress(kind kmsg.Key, version int16, frame []byte) []byte {
	response := kind.Response()
	response.SetVersion(version)
	header := 4 // The correlation id.
	if response.IsFlexible() {
		header++ // An empty list of tags.
	}
	if err := response.ReadFrom(frame[header:]); err != nil {
		panic(err)
	}
	replace := func(host *string, port *int32) {
		if *host != "" {
			*host, *port = "127.0.0.1", p.front(net.JoinHostPort(*host, strconv.Itoa(int(*port))))
		}
	}
	switch r := response.(type) {
	case *kmsg.MetadataResponse:
		for i := range r.Brokers {
			replace(&r.Brokers[i].Host, &r.Brokers[i].Port)
		}
	case *kmsg.FindCoordinatorResponse:
		replace(&r.Host, &r.Port)
		for i := range r.Coordinators {
			replace(&r.Coordinators[i].Host, &r.Coordinators[i].Port)
		}
	}
	return response.AppendTo(slices.Clone(frame[:header]))
}

func readFrame(from io.Reader) ([]byte, error) {
	var size uint32
	if err := wire.Read(from, wire.BigEndian, &size); err != nil {
		return nil, err
	}
	frame := make([]byte, size)
	_, err := io.ReadFull(from, frame)
	return frame, err
}

func writeFrame(to io.Writer, frame []byte) error {
	_, err := to.Write(append(wire.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...))
	return err
}
