package cluster

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
)

const (
	controllerID = 0
	clusterID    = "Y2hhdC1wcm9jZXNzb3ItMQ"
	heap         = "-Xmx512m"
)

// settings are the lines of a server.properties.
type settings map[string]string

func nodeSettings(id int32, listeners settings, overrides []string) settings {
	s := settings{
		"node.id":                        strconv.Itoa(int(id)),
		"process.roles":                  "broker",
		"controller.listener.names":      "CONTROLLER",
		"listener.security.protocol.map": "CLIENTS:PLAINTEXT,BROKERS:PLAINTEXT,CONTROLLER:PLAINTEXT",

		// As in production.
		"auto.create.topics.enable":                "false",
		"min.insync.replicas":                      "2",
		"offsets.topic.replication.factor":         "3",
		"transaction.state.log.replication.factor": "3",
		"transaction.state.log.min.isr":            "2",

		// Sooner than in production, so that a test does not wait long for the cluster to react.
		"broker.heartbeat.interval.ms":                                "500",
		"broker.session.timeout.ms":                                   "4000",
		"replica.lag.time.max.ms":                                     "6000",
		"replica.fetch.backoff.ms":                                    "200",
		"leader.imbalance.check.interval.seconds":                     "5",
		"group.initial.rebalance.delay.ms":                            "0",
		"transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000",
		"log.cleaner.backoff.ms":                                      "500",

		// The kernel sizes the buffers. Kafka's own sizes are too small for loopback's 64 KiB segments: some are dropped, and sent again 200 ms later.
		"socket.receive.buffer.bytes":         "-1",
		"socket.send.buffer.bytes":            "-1",
		"replica.socket.receive.buffer.bytes": "-1",

		// Smaller than in production, so that four JVMs can share a few cores with the test.
		"offsets.topic.num.partitions":         "3",
		"transaction.state.log.num.partitions": "3",
		"num.network.threads":                  "1",
		"num.io.threads":                       "2",
		"background.threads":                   "2",
		"log.cleaner.dedupe.buffer.size":       "8388608",
		"log.index.size.max.bytes":             "1048576",
	}
	if id == controllerID {
		s["process.roles"] = "controller"
		s["default.replication.factor"] = "3"
	}
	maps.Copy(s, listeners)
	for _, override := range overrides {
		name, value, _ := strings.Cut(override, "=")
		s[name] = value
	}
	return s
}

// freeAddress picks a port below those that the kernel hands out, or a connection could take it while its broker is down.
func freeAddress() (address string, err error) {
	for range 100 {
		var listener net.Listener
		if listener, err = net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(10000+rand.N(22000))); err == nil {
			return listener.Addr().String(), listener.Close()
		}
	}
	return "", fmt.Errorf("find a free port: %w", err)
}
