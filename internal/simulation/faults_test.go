package simulation

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/chatprocessor/chat-processor/internal/testkit"
)

type faultKind string

const (
	plannedStop faultKind = "planned stop"
	scaleUp     faultKind = "scale up"
	scaleDown   faultKind = "scale down"
	resetOffset faultKind = "offset reset"
	lateMarker  faultKind = "late markers"
	moveLeaders faultKind = "leaders move"
	crash       faultKind = "crash"
	cut         faultKind = "broken connection"
	freeze      faultKind = "freeze"
	evict       faultKind = "eviction"
	ioError     faultKind = "I/O error"
	errorCode   faultKind = "error code"
)

// fault is one entry of a schedule. Each kind uses some of the fields.
type fault struct {
	at      time.Duration
	kind    faultKind
	machine int
	// when delays the fault until the machine next reaches that moment.
	when  *moment
	back  restart
	lasts time.Duration
	times int
	code  brokerError
}

type brokerError struct {
	key kmsg.Key
	err *kerr.Error
}

func (f fault) String() string {
	text := fmt.Sprintf("%s of %c", f.kind, 'A'+f.machine)
	switch f.kind {
	case plannedStop, crash:
		text += fmt.Sprintf(", back after %v with %s", f.back.after, f.back.with)
	case freeze, evict:
		text += fmt.Sprintf(" for %v", f.lasts)
	case lateMarker:
		text += fmt.Sprintf(" by %v, %d times", f.lasts, f.times)
	case errorCode:
		return fmt.Sprintf("%s answered %s, %d times", f.code.key.Name(), f.code.err.Message, f.times)
	case resetOffset, moveLeaders:
		return string(f.kind)
	default:
	}
	if f.when != nil {
		text += ", " + f.when.String()
	}
	return text
}

func drawFaults(d dice, s settings) []fault {
	kinds := []faultKind{plannedStop, plannedStop, plannedStop, scaleUp, scaleUp, scaleDown, lateMarker}
	if !s.Planned {
		// Each seed leaves some kinds out, so that the others meet more often.
		for _, kind := range []faultKind{crash, crash, cut, freeze, evict, ioError, errorCode, moveLeaders} {
			kinds = append(kinds, slices.Repeat([]faultKind{kind}, pick(d, 0, 2, 4))...)
		}
	}
	faults := make([]fault, 4+d.IntN(14))
	for i := range faults {
		faults[i] = drawFault(d, s, pick(d, kinds...))
		if i > 0 && d.oneIn(3) {
			faults[i].at = faults[i-1].at + d.upTo(1500*time.Millisecond)
		}
	}
	if d.oneIn(5) {
		faults = append(faults, drawFault(d, s, resetOffset))
	}
	slices.SortStableFunc(faults, func(a, b fault) int { return cmp.Compare(a.at, b.at) })
	return faults
}

func drawFault(d dice, s settings, kind faultKind) fault {
	f := fault{
		at: d.upTo(busyPeriod), kind: kind, machine: d.IntN(s.Machines), times: 1 + d.IntN(4),
		back: restart{
			after: d.upTo(pick(d, 10*time.Millisecond, time.Second, 2*sessionTimeout)),
			with:  pick(d, wholeDisk, syncedDisk, syncedDisk, tornDisk, lostDisk, oldDisk),
		},
	}
	switch kind {
	case scaleUp, scaleDown:
		f.machine = d.IntN(machineCount)
	case lateMarker:
		f.lasts = d.upTo(pick(d, 50*time.Millisecond, 3*time.Second))
	case freeze, evict:
		f.lasts = d.upTo(pick(d, time.Second, 3*sessionTimeout))
	case errorCode:
		f.code = drawBrokerError(d, s)
	default:
	}
	if kind == cut || slices.Contains([]faultKind{plannedStop, crash, freeze, evict}, kind) && !d.oneIn(4) {
		f.when = &moment{key: drawRequestKind(d, s), after: d.oneIn(2)}
	}
	return f
}

func drawRequestKind(d dice, s settings) kmsg.Key {
	if d.oneIn(5) {
		return pick(d, kmsg.InitProducerID, kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.Fetch, kmsg.OffsetFetch, kmsg.ListOffsets)
	}
	if !s.TransactionsV2 && d.oneIn(3) {
		return pick(d, kmsg.AddPartitionsToTxn, kmsg.AddOffsetsToTxn)
	}
	return pick(d, kmsg.Produce, kmsg.TxnOffsetCommit, kmsg.EndTxn)
}

// drawBrokerError leaves out the errors that ask for a person, such as a missing ACL.
func drawBrokerError(d dice, s settings) brokerError {
	moving := []*kerr.Error{kerr.NotCoordinator, kerr.CoordinatorLoadInProgress, kerr.CoordinatorNotAvailable}
	group := []*kerr.Error{kerr.RebalanceInProgress, kerr.IllegalGeneration, kerr.UnknownMemberID}
	transaction := []*kerr.Error{kerr.ConcurrentTransactions, kerr.ProducerFenced, kerr.InvalidProducerEpoch, kerr.RequestTimedOut, kerr.UnknownServerError}
	key := drawRequestKind(d, s)
	var errs []*kerr.Error
	switch key {
	case kmsg.Produce:
		errs = []*kerr.Error{
			kerr.NotLeaderForPartition, kerr.NotEnoughReplicas, kerr.NotEnoughReplicasAfterAppend, kerr.RequestTimedOut, kerr.KafkaStorageError,
			kerr.InvalidProducerEpoch, kerr.OutOfOrderSequenceNumber, kerr.UnknownProducerID, kerr.InvalidTxnState, kerr.UnknownServerError,
		}
	case kmsg.Fetch, kmsg.ListOffsets:
		errs = []*kerr.Error{kerr.NotLeaderForPartition, kerr.KafkaStorageError, kerr.UnknownTopicOrPartition}
	case kmsg.OffsetFetch:
		errs = moving
	case kmsg.Heartbeat, kmsg.SyncGroup, kmsg.JoinGroup:
		errs = slices.Concat(moving, group)
	case kmsg.TxnOffsetCommit:
		errs = slices.Concat(moving, group, transaction)
	default:
		errs = slices.Concat(moving, transaction)
	}
	return brokerError{key, pick(d, errs...)}
}

func (w *world) runSchedule() {
	for _, f := range w.faults {
		w.sleepUntil(f.at)
		m := w.machines[f.machine]
		switch p := m.running(); {
		case f.kind == scaleUp:
			m.switchOn()
		case f.kind == scaleDown:
			m.switchOff()
		case f.kind == resetOffset:
			w.resetOffsets(f.times%2 == 0)
		case f.kind == errorCode:
			w.answerWith(f)
		case f.kind == moveLeaders:
			w.note("leaders and coordinators move")
			w.cluster.ShufflePartitionLeaders()
			w.cluster.RehashCoordinators()
		case p == nil:
		case f.when == nil:
			p.suffer(f)
		default:
			p.link.update(func() {
				p.link.traps = append(p.link.traps, trap{*f.when, func() bool {
					w.note("%v is %v", p, f.when)
					p.suffer(f)
					return f.kind == cut
				}})
			})
		}
	}
}

func (p *process) suffer(f fault) {
	w := p.w
	switch f.kind {
	case plannedStop:
		p.stop(f.back)
	case crash:
		p.crash(f.back)
	case cut:
		w.note("%v loses that connection", p)
		w.count("broken connection")
	case freeze:
		w.note("%v freezes for %v", p, f.lasts)
		w.count("freeze")
		p.link.freeze(f.lasts, 2*time.Second)
	case evict:
		w.note("%v is evicted, and hears of it in %v", p, f.lasts)
		w.count("eviction")
		p.link.freeze(0, f.lasts)
		// It may not be a member just now.
		_, _ = w.cluster.Admin.LeaveGroup(w.ctx, kadm.LeaveGroup(w.config.Kafka.Group).InstanceIDs(p.link.instance()))
	case ioError:
		p.ioErrors.Store(int32(f.times))
	case lateMarker:
		p.link.update(func() { p.link.markerDelay, p.link.lateCommits = f.lasts, f.times })
	default:
	}
}

func (w *world) answerWith(f fault) {
	w.note("from now, %v", f)
	w.injected = append(w.injected, w.cluster.Fault(kfake.Fault{
		Keys: []kmsg.Key{f.code.key}, Err: f.code.err, Count: f.times, When: w.isFromProcessor,
	}))
}

// isFromProcessor spares the simulation's own producers.
func (w *world) isFromProcessor(request kmsg.Request) bool {
	id := new(w.config.Kafka.Group)
	switch request := request.(type) {
	case *kmsg.ProduceRequest:
		id = request.TransactionID
	case *kmsg.InitProducerIDRequest:
		id = request.TransactionalID
	case *kmsg.AddPartitionsToTxnRequest:
		id = &request.TransactionalID
	case *kmsg.EndTxnRequest:
		id = &request.TransactionalID
	}
	return id != nil && strings.HasPrefix(*id, w.config.Kafka.Group)
}

// resetOffsets does what kafka-consumer-groups.sh does, which needs the group to be empty.
func (w *world) resetOffsets(toLatest bool) {
	w.stopAll()
	list := w.cluster.Admin.ListStartOffsets
	if toLatest {
		list = w.cluster.Admin.ListEndOffsets
	}
	for range 20 {
		listed, err := list(w.ctx, testkit.Requests)
		if err == nil && listed.Error() == nil && w.hasBegun() && w.cluster.Admin.CommitAllOffsets(w.ctx, w.config.Kafka.Group, listed.Offsets()) == nil {
			w.note("the group's offsets are reset (to latest: %v)", toLatest)
			w.count("offset reset")
			break
		}
		time.Sleep(500 * time.Millisecond)
	}
	for _, m := range w.machines[:w.Machines] {
		m.switchOn()
	}
}

// hasBegun reports whether every partition has state. Until then, a reset rightly chooses where the group starts.
func (w *world) hasBegun() bool {
	offsets, _ := w.cluster.Admin.FetchOffsets(w.ctx, w.config.Kafka.Group)
	for partition := range int32(w.Partitions) {
		if offset, _ := offsets.Lookup(testkit.Requests, partition); offset.Metadata == "" {
			return false
		}
	}
	return true
}

// heal disarms the faults that have not struck.
func (w *world) heal() {
	w.note("the faults end")
	for _, handle := range w.injected {
		if handle.Remove(); handle.Hits() > 0 {
			w.count("error code")
		}
	}
	for _, m := range w.machines {
		if p := m.running(); p != nil {
			p.ioErrors.Store(0)
			p.link.update(func() { p.link.traps, p.link.lateCommits = nil, 0 })
		}
	}
	w.machines[0].switchOn()
}
