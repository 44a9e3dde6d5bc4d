package simulation

import (
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (w *world) runSchedule() {
	for _, f := range w.faults {
		w.sleepUntil(f.at)
		switch m := w.machines[f.machine]; f.kind {
		case scaleUp:
			m.switchOn()
		case scaleDown:
			m.switchOff()
		case resetOffset:
			w.whileStopped(func() bool { return w.resetOffsets(f.times%2 == 0) })
		case compaction:
			w.whileStopped(w.compact)
		case errorCode:
			w.injectBrokerError(f)
		case moveLeaders:
			w.note("leaders and coordinators move")
			w.count("leaders move")
			w.cluster.ShufflePartitionLeaders()
			w.cluster.RehashCoordinators()
		default:
			m.aim(f)
		}
	}
}

// arm makes a fault strike now, or at its moment.
func (p *process) arm(f fault) {
	if f.when == nil {
		p.suffer(f)
		return
	}
	p.link.update(func() {
		p.link.traps = append(p.link.traps, &trap{moment: *f.when, skip: f.skip, spring: func(held transit) bool {
			p.w.note("%v is %v", p, f.when)
			if f.kind == straggler {
				p.link.holdBack(held, f.arrives)
			}
			p.suffer(f)
			return f.kind == cut || f.kind == straggler
		}})
	})
}

func (p *process) suffer(f fault) {
	w := p.w
	switch f.kind {
	case plannedStop:
		p.stop(f.back)
	case crash:
		p.crash(f.back)
	case cut, straggler:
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
		p.soundOperations.Store(int32(f.skip))
	case lateMarker:
		p.link.update(func() { p.link.markerDelay, p.link.lateCommits = f.lasts, f.times })
	default:
	}
}

func (w *world) injectBrokerError(f fault) {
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

// whileStopped tries something that needs an idle group, which a crashed member delays.
func (w *world) whileStopped(try func() bool) {
	w.stopAll()
	for i := 0; i < 20 && !try(); i++ {
		time.Sleep(500 * time.Millisecond)
	}
	for _, m := range w.machines[:w.Machines] {
		m.switchOn()
	}
}

// resetOffsets does what kafka-consumer-groups.sh does.
func (w *world) resetOffsets(toLatest bool) bool {
	list := w.cluster.Admin.ListStartOffsets
	if toLatest {
		list = w.cluster.Admin.ListEndOffsets
	}
	listed, err := list(w.ctx, w.config.Kafka.Topics.Requests)
	if err != nil || listed.Error() != nil || !w.hasBegun() || w.cluster.Admin.CommitAllOffsets(w.ctx, w.config.Kafka.Group, listed.Offsets()) != nil {
		return false
	}
	w.note("the group's offsets are reset (to latest: %v)", toLatest)
	w.count("offset reset")
	return true
}

// compact avoids the two cases that kfake gets wrong: an open transaction, and an aborted
// one, whose marker it drops while it goes on telling readers to skip that producer.
func (w *world) compact() bool {
	for _, log := range w.cluster.PartitionInfos(w.config.Kafka.Topics.Changelog) {
		if log.LastStableOffset != log.HighWatermark || w.mayHaveAborted(log) {
			return false
		}
	}
	// The reader keeps what it has seen, for the checker. It gives nothing while ListOffsets fails.
	if w.cluster.Read(w.config.Kafka.Topics.Changelog) == nil {
		return false
	}
	w.cluster.Compact()
	w.note("the changelog is compacted")
	w.count("compaction")
	return true
}

func (w *world) mayHaveAborted(log *kfake.PartitionInfo) bool {
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.Partition, partition.FetchOffset, partition.PartitionMaxBytes = log.Partition, log.LogStartOffset, 64<<20
	fetch := kmsg.NewPtrFetchRequest()
	fetch.IsolationLevel, fetch.Topics = 1, []kmsg.FetchRequestTopic{{
		Topic: w.config.Kafka.Topics.Changelog, TopicID: w.cluster.TopicInfo(w.config.Kafka.Topics.Changelog).TopicID, Partitions: []kmsg.FetchRequestTopicPartition{partition},
	}}
	fetched, err := fetch.RequestWith(w.ctx, w.cluster.Client.Broker(int(log.Leader)))
	if err != nil || len(fetched.Topics) == 0 {
		return true
	}
	read := fetched.Topics[0].Partitions[0]
	return read.ErrorCode != 0 || len(read.AbortedTransactions) > 0
}

// hasBegun reports whether every partition has state. Until then, a reset rightly chooses where the group starts.
func (w *world) hasBegun() bool {
	offsets, _ := w.cluster.Admin.FetchOffsets(w.ctx, w.config.Kafka.Group)
	for partition := range int32(w.Partitions) {
		if offset, _ := offsets.Lookup(w.config.Kafka.Topics.Requests, partition); offset.Metadata == "" {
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
		m.forgetFaults()
		if p := m.running(); p != nil {
			p.ioErrors.Store(0)
			p.link.update(func() { p.link.traps, p.link.lateCommits = nil, 0 })
		}
	}
	w.machines[0].switchOn()
}
