package calls

import (
	"context"
	"slices"
	"time"

	"github.com/chatprocessor/chat-processor/internal/chat/step"
	"github.com/chatprocessor/chat-processor/internal/engine/crashes"
	"github.com/chatprocessor/chat-processor/internal/engine/txn"
	"github.com/chatprocessor/chat-processor/internal/llm/limit"
)

// Dispatcher knows every call of one group that waits at a gate or is in flight. It is for the loop's goroutine.
type Dispatcher struct {
	gates *Gates
	// group is its number at the Switchboard, and pipeline is empty for the requests topic.
	group    int
	pipeline string
	caller   *Caller
	journal  *Journal
	trials   crashes.Docket
	// byPartition outlives restores and leases, as calls in flight do.
	byPartition map[int32]*book
	// regrant are the held calls whose marks have committed, or whose payloads have come.
	regrant []ID
	// withheld are the calls that their gates gave up on while the group could take no grant.
	withheld []ID
	// synced is what is left of the journal's last delivery.
	synced Synced
	// ownedAt is when the instance was last known to own its partitions.
	ownedAt        time.Time
	sessionTimeout time.Duration
}

// book has one partition's calls.
type book struct {
	waiting map[ID]queued
	// held have a slot, and wait for their marks or their payloads.
	held    map[ID]Grant
	flights map[ID]*flight
	// recorded has the sizes of what the journal held at the restore, by offset and step, until the request asks for its calls.
	recorded map[int64]map[string]int64
}

// queued is a call at its gate.
type queued struct {
	limit.Receipt[ticket]
	tool bool
	// withheld is set once it has left its gate for that list.
	withheld *Grant
}

type flight struct {
	Grant
	left   departure
	cancel context.CancelFunc
}

func (id ID) request() crashes.Request {
	return crashes.Request{Partition: id.Partition, Offset: id.Offset}
}

func (d *Dispatcher) book(partition int32) *book {
	if d.byPartition[partition] == nil {
		d.byPartition[partition] = &book{waiting: map[ID]queued{}, held: map[ID]Grant{}, flights: map[ID]*flight{}}
	}
	return d.byPartition[partition]
}

func (b *book) has(id ID) bool {
	_, waiting := b.waiting[id]
	_, held := b.held[id]
	return waiting || held || b.flights[id] != nil
}

// maxOrdinaryRound is more tool calls than a model usually asks for at once.
const maxOrdinaryRound = 32

// Add queues the calls of an errand that are not under way already. Call Recall first. If one
// is for a connection that has left the configuration, Add returns the Result that says so.
func (d *Dispatcher) Add(now time.Time, errand *Errand) []Result {
	b := d.book(errand.Partition())
	for i := range errand.Calls {
		call := &errand.Calls[i]
		t := ticket{id: ID{errand.Partition(), errand.Offset, call.Step}, tool: call.Tool != nil}
		if b.has(t.id) || !errand.Send.includes(t.tool) {
			continue
		}
		gate := d.gates.of(call)
		if gate == nil {
			return []Result{{id: t.id, outcome: &step.Result{Step: call.Step, Withheld: step.WithheldUnconfigured}}}
		}
		request := d.requestOf(t.id)
		asked := limit.Ticket[ticket]{Value: t, Request: request}
		if call.Model != nil {
			asked = limit.TicketFor(t, request, call.Model, call.Omitted)
		}
		asked.Class, asked.Source = d.own(errand.Class), t.id.Partition
		asked.Bytes, asked.Large = bytesOf(call, errand.RequestBytes)
		asked.Bulk = len(errand.Calls) > maxOrdinaryRound
		b.waiting[t.id] = queued{Receipt: gate.Add(now, asked), tool: t.tool}
	}
	return nil
}

// requestOf tells a call's request from those of all groups.
func (d *Dispatcher) requestOf(id ID) uint64 {
	return uint64(d.group)<<56 ^ uint64(id.Partition)<<44 ^ uint64(id.Offset)
}

// own is a class as the gates know it.
func (d *Dispatcher) own(class limit.Class) limit.Class {
	class.Group, class.Pipeline = d.group, d.pipeline
	return class
}

// MayBeEvicted holds calls back until a commit has passed the fence again: the
// partitions' next owner may already have made them.
func (d *Dispatcher) MayBeEvicted(now time.Time) bool { return now.Sub(d.ownedAt) > d.sessionTimeout }

// next returns a call that has left its gate earlier, and whose wait is over.
func (d *Dispatcher) next(now time.Time) (Grant, bool) {
	if len(d.regrant) > 0 {
		b, id := d.book(d.regrant[0].Partition), d.regrant[0]
		grant := b.held[id]
		delete(b.held, id)
		d.regrant = d.regrant[1:]
		if deadline := grant.grant.Deadline; !deadline.IsZero() && !now.Before(deadline) {
			d.gates.giveBack(now, grant)
			grant.grant.Withheld = step.WithheldExpired
		}
		return grant, true
	}
	for len(d.withheld) > 0 {
		b, id := d.book(d.withheld[0].Partition), d.withheld[0]
		d.withheld = d.withheld[1:]
		if grant := b.waiting[id].withheld; grant != nil { // Or else it has been withdrawn.
			delete(b.waiting, id)
			return *grant, true
		}
	}
	return Grant{}, false
}

// postpone keeps a withheld call among those that wait, until next.
func (d *Dispatcher) postpone(grant Grant) {
	b := d.book(grant.ID().Partition)
	call := b.waiting[grant.ID()]
	call.withheld = &grant
	b.waiting[grant.ID()], d.withheld = call, append(d.withheld, grant.ID())
}

// Use carries out a verdict.
func (d *Dispatcher) Use(now time.Time, grant Grant, verdict Verdict) {
	switch b := d.book(grant.ID().Partition); verdict {
	case Start:
		payload := grant.payload
		grant.payload = nil
		d.gates.use(grant)
		b.flights[grant.ID()] = &flight{Grant: grant, left: departureOf(now, &payload.Call)}
		d.trials.Began(grant.ID().request())
		d.caller.start(b.flights[grant.ID()], payload)
	case AwaitMark, Prepare:
		b.held[grant.ID()] = grant
	case Decline:
		d.gates.giveBack(now, grant)
	}
}

// Prepared follows the verdict Prepare. payload is nil if the request no longer waits for the call.
func (d *Dispatcher) Prepared(id ID, payload *Payload) {
	b := d.book(id.Partition)
	if grant, waits := b.held[id]; waits {
		grant.prepared, grant.payload = true, payload
		b.held[id], d.regrant = grant, append(d.regrant, id)
	}
}

// Synced is nil, and so never ready, until all of the last delivery has been taken.
func (d *Dispatcher) Synced() <-chan Synced {
	if len(d.synced) > 0 {
		return nil
	}
	return d.journal.synced
}

// Hold takes what Synced delivered. A call keeps its slot at its gate until its Result is released.
func (d *Dispatcher) Hold(synced Synced) { d.synced = synced }

// HasResults reports that NextResult has more.
func (d *Dispatcher) HasResults() bool { return len(d.synced) > 0 }

// NextResult ends a call. If its partition has closed, the outcome stays in the journal for a restore to find.
func (d *Dispatcher) NextResult(now time.Time) (Result, bool) {
	if len(d.synced) == 0 {
		return Result{}, false
	}
	done := d.synced[0]
	d.synced[0], d.synced = ended{}, d.synced[1:]
	f := done.flight
	b := d.book(f.ID().Partition)
	delete(b.flights, f.ID())
	delete(b.recorded[f.ID().Offset], f.ID().Step) // A restore may have found it in the journal already.
	d.trials.Ended(f.ID().request())
	if outage := d.gates.finish(now, f.Grant, done.forGate); outage && done.outcome != nil {
		// Only the gate can tell, and a replay after a failed commit must be held just the same.
		done.outcome.Outage = true
		d.journal.amend(f.ID(), done.outcome)
	}
	result := Result{id: f.ID(), outcome: done.outcome, bytes: done.bytes, release: func() { d.gates.release(f.Grant) }}
	if !done.forGate.Cancelled {
		result.journal = d.journal
	}
	return result, true
}

// Committed removes the journal entries whose outcomes a transaction had, and lets the calls go whose marks it had.
func (d *Dispatcher) Committed(receipt *txn.Receipt, journaled, marked []ID) {
	d.ownedAt = receipt.Began()
	d.journal.forget(journaled)
	for _, id := range marked {
		b := d.book(id.Partition)
		if grant, waits := b.held[id]; waits {
			grant.marked = true
			b.held[id], d.regrant = grant, append(d.regrant, id)
		}
	}
}

// Count returns how many of a partition's calls wait, and how many are in flight.
func (d *Dispatcher) Count(partition int32) (waiting, inFlight int) {
	b := d.book(partition)
	return len(b.waiting) + len(b.held), len(b.flights)
}

// Withdraw takes a partition's calls from the gates, except those to keep.
func (d *Dispatcher) Withdraw(now time.Time, partition int32, keep Which) {
	b := d.book(partition)
	if keep == None {
		for _, grant := range b.held {
			d.gates.giveBack(now, grant)
		}
		clear(b.held)
		d.regrant = slices.DeleteFunc(d.regrant, func(id ID) bool { return id.Partition == partition })
	}
	for id, call := range b.waiting {
		if !keep.includes(call.tool) {
			d.WithdrawCall(id)
		}
	}
}

// WithdrawCall takes one call from its gate, and reports whether it waited there.
func (d *Dispatcher) WithdrawCall(id ID) bool {
	b := d.book(id.Partition)
	call, waits := b.waiting[id]
	if waits {
		call.Withdraw()
		delete(b.waiting, id)
	}
	return waits
}

// Cancel cuts off a partition's calls in flight.
func (d *Dispatcher) Cancel(partition int32) {
	for _, f := range d.book(partition).flights {
		f.cancel()
	}
}
