package engine

import (
	"slices"
	"time"

	"github.com/chatprocessor/chat-processor/internal/engine/pool"
	"github.com/chatprocessor/chat-processor/internal/wait"
)

// round gives every group its turn, and takes the steps that they share in between.
type round struct {
	*common
	// turns are in the order of the switchboard's dispatchers.
	turns   []*turn
	sharing *sharing
	haste   haste
	// unfinished asks for another round at once.
	unfinished bool
}

// take finishes work before it starts more.
func (r *round) take(now time.Time) {
	gathered, writing := 0, 0
	for _, t := range r.turns {
		t.totals = t.partitions.Totals()
		gathered, writing = gathered+t.totals.UnwrittenBytes, writing+t.copies.WritingBytes()
	}
	reconsidered := true
	for _, t := range r.turns {
		t.begin(now, gathered+writing, r.pressure(now))
		reconsidered = t.takeIn() && reconsidered
	}
	for r.pool.Begin(pool.Intake) { // Already, so that the next round finds them done.
	}
	r.sharing.take(now)
	r.reviewTenants(now)
	if reconsidered { // Until then, a call at a gate may be one that the configuration no longer wants.
		r.startCalls(now)
	}
	letsPass := r.haste.review(now, slices.ContainsFunc(r.turns, (*turn).lagging))
	for _, t := range r.turns {
		t.releaseMembers()
		t.inbox.LimitBacklogs(r.backlogAhead(now, t, letsPass))
		t.startRequests()
	}
	trialsChanged := r.trials.Changed()
	for _, t := range r.turns {
		if trialsChanged {
			t.followTrials()
		}
		t.cutOffCalls()
		t.moveJobs()
	}
	r.beginWork(r.holdsHeavyWork(now), letsPass)
	for _, t := range r.turns {
		// After a failure of the disk, a step may be half done.
		if r.store.Err() == nil {
			t.commit()
			t.writeCopies(gathered >= writeBytes)
		}
	}
}

func (r *round) pressure(now time.Time) pressure {
	switch {
	case r.haste.lasts(now):
		return unreadRecords
	case r.pool.Waiting(pool.Heavy) || r.replyMemory.Held() > r.budget.replies/2 || r.gates.Overdrawn():
		return heavyWork
	}
	return noPressure
}

// backlogAhead is how many requests a backlog may have started ahead of their calls. That follows the calls in flight, as memory
// or the cores may allow far fewer than max_concurrency, and what is started too early has left memory again by the time of its call.
func (r *round) backlogAhead(now time.Time, t *turn, letsPass bool) int {
	const few, many = 64, 512
	switch under := r.pressure(now); {
	case under == unreadRecords && !letsPass:
		return 0
	case under != noPressure, r.pool.Waiting(pool.Quick):
		return few
	case slices.ContainsFunc(r.turns, (*turn).busyWithCalls):
		return few + t.inbox.Pace()/2
	}
	return max(many+r.gates.InFlight(), t.inbox.Pace())
}

// holdsHeavyWork is false in a drain, which cuts off the replies that it has waited too long for.
// Nor is it true while ordinary requests wait for slots, since what is held keeps its own.
// A round of very many tool calls does not count, as it is often the very work to hold.
func (r *round) holdsHeavyWork(now time.Time) bool {
	return r.haste.lasts(now) && !slices.ContainsFunc(r.turns, (*turn).draining) && !r.gates.AnyFull()
}

// beginWork lets the pool and the large replies go on.
func (r *round) beginWork(holdsHeavy, letsPass bool) {
	if r.replyMemory.Turnstile.Set(holdsHeavy); letsPass {
		r.replyMemory.Turnstile.LetPass()
	}
	for r.pool.Begin(pool.Quick) {
	}
	for (letsPass || !holdsHeavy) && r.pool.Begin(pool.Heavy) {
		letsPass = false
	}
}

// reviewTenants tells the gates and the inboxes of the tenants who have reached a limit, or may go on.
func (r *round) reviewTenants(now time.Time) {
	for range workPerTurn {
		var tenant string
		if tenant, r.unfinished = r.gates.NextTenantChange(now); !r.unfinished {
			return
		}
		for _, t := range r.turns {
			t.inbox.Review(tenant)
		}
	}
}

// startCalls ends for all groups when one has had its share of the round, or the others' calls would pass its more urgent ones.
func (r *round) startCalls(now time.Time) {
	for _, t := range r.turns {
		t.beginCalls()
	}
	// With a failed disk, a call's result would be lost.
	for r.store.Err() == nil {
		grant, ok := r.switchboard.Next(now, r.hasRoom)
		if !ok {
			return
		}
		t := r.turns[grant.Group()]
		if t.startCall(grant); t.calling.usedUp() {
			return
		}
	}
}

func (r *round) hasRoom(group int) bool { return r.turns[group].room.left() }

// idleFor is how long the loop may wait for an event before it needs another round.
func (r *round) idleFor(now time.Time) time.Duration {
	wake := wait.Sooner(now.Add(time.Hour), r.haste.wakeAt(now))
	for _, t := range r.turns {
		wake = wait.Sooner(wake, t.wakeAt(now))
	}
	if r.unfinished || !wake.After(now) {
		return 0
	}
	return max(wait.Sooner(wake, r.switchboard.WakeAt(now, r.hasRoom)).Sub(now), 0)
}
