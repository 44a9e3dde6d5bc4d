// Package limit decides which call a connection sends next, and when: priorities, tenants, pauses,
// concurrency, per-minute limits, the provider's quota, daily budgets and the breakers. It has
// no goroutine, lock or clock, so a waiting call costs one small entry.
package limit

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/chatprocessor/chat-processor/internal/chat/step"
	"github.com/chatprocessor/chat-processor/internal/fair"
	"github.com/chatprocessor/chat-processor/internal/priority"
)

// Limits are a connection's limits. Zero is no limit. MaxConcurrency is for this
// instance; the others are for the group, and SetShare splits them.
type Limits struct {
	MaxConcurrency                     int
	RequestsPerMinute, TokensPerMinute int64
	DailyBudget                        float64
	// Fits reports whether memory has room for a ticket's Bytes now. Nil is no limit.
	Fits func(bytes int64, large bool) bool
	// WeightOf gives a tenant's weight. Nil makes all equal.
	WeightOf func(tenant string) int
	// Stopped reports that a Group's calls must wait as under a pause. ReviewPauses must follow a change. Nil stops none.
	Stopped func(group int) bool
	// Tenants is shared by the gates whose calls count against the tenants' limits, and is nil for any other.
	Tenants *Tenants
}

func (l *Limits) rates() Rates { return Rates{l.RequestsPerMinute, l.TokensPerMinute, l.DailyBudget} }

// Ticket is a call that waits to be sent.
type Ticket[T any] struct {
	Value T
	Class
	// Source is the request's partition. Within a line they take turns, so that one's backlog does not stand before another's news.
	Source int32
	// Request tells one request's attempts from another's.
	Request uint64
	// Setup names the breaker that holds the call while its model is gone.
	Setup string
	// Model names the provider's quota that the call spends.
	Model string
	// Fresh is set until the call has failed once.
	Fresh bool
	// Tokens is an estimate, which Finish corrects.
	Tokens int64
	// Budget is how long an open breaker may hold the call. Zero is not at all.
	Budget time.Duration
	// Deadline is when the call is withheld as expired, or zero.
	Deadline time.Time
	// SkipOutage asks for a refusal instead of a wait while the breaker is open.
	SkipOutage bool
	// Bytes is the memory that the call will hold. While a Large one waits for room, others pass it.
	Bytes int64
	Large bool
	// Bulk marks one of unusually many calls that a request makes at once. Such a request is heavy work itself.
	Bulk bool
}

// Grant ends a Ticket's wait.
type Grant[T any] struct {
	Ticket[T]
	// Withheld is zero for a call to send, which must be followed by Finish.
	Withheld step.Withheld
	// Held is how long the ticket waited under an open breaker.
	Held time.Duration

	sent   send
	charge uint64
	debit  debit
	mark   mark
}

// send is what the breaker and the throttle know about a call in flight.
type send struct {
	// number counts the gate's sends from 1.
	number, request uint64
	fresh, probe    bool
}

// Status is a gate's present state.
type Status struct {
	InFlight, Waiting, Limit int
	// BreakerOpen is of the connection's breaker.
	BreakerOpen bool
}

// Gate queues the calls of one connection. It is not safe for concurrent use,
// and the times that it is given must not go back.
type Gate[T any] struct {
	limits Limits
	pauses []Pause
	// setups has one entry for each name that a ticket has had, and those come from configurations.
	setups     []*setup[T]
	parties    map[partyKey]*party[T]
	departed   departed
	clocks     [priority.High + 1]fair.Clock
	priorities priority.Turns

	waiting, inFlight int
	// bulk counts those that wait and are Bulk.
	bulk int
	// lingering are the slots of calls that have ended, and whose results have not been taken.
	lingering int
	// events counts arrivals and turns together, to tell which came first.
	events, sends uint64

	breaker  breaker
	throttle throttle
	meter    meter
	quotas   map[string]*quota
}

// NewGate returns an idle gate that has the whole of each limit.
func NewGate[T any](l Limits) *Gate[T] {
	g := &Gate[T]{limits: l, parties: map[partyKey]*party[T]{}, quotas: map[string]*quota{}, throttle: newThrottle(l.MaxConcurrency)}
	g.SetShare(1)
	return g
}

// Receipt takes a ticket back.
type Receipt[T any] struct {
	gate  *Gate[T]
	entry *entry[T]
}

// Withdraw forgets the ticket, if it still waits.
func (r Receipt[T]) Withdraw() {
	if r.entry.line != nil {
		r.gate.remove(r.entry)
	}
}

// Add queues a ticket.
func (g *Gate[T]) Add(now time.Time, t Ticket[T]) Receipt[T] {
	t.Priority = cmp.Or(t.Priority, priority.Normal)
	if g.waiting++; t.Bulk {
		g.bulk++
	}
	g.events++
	l := g.lineFor(now, &t)
	e := &entry[T]{Ticket: t, line: l, arrival: g.events, round: l.roundFor(t.Source)}
	if !l.paused {
		e.downtimeBefore = l.setup.downtime.read(now)
	}
	l.setup.set(e, true)
	l.set(e, true)
	l.place()
	return Receipt[T]{g, e}
}

func (g *Gate[T]) setupFor(now time.Time, name string) *setup[T] {
	s := g.find(name)
	if s == nil {
		s = &setup[T]{name: name}
		s.downtime.run(now, g.breaker.open)
		g.setups = append(g.setups, s)
	}
	return s
}

func (g *Gate[T]) find(setupName string) *setup[T] {
	for _, s := range g.setups {
		if s.name == setupName {
			return s
		}
	}
	return nil
}

// Next returns a ticket to send or to refuse. Call it until it reports false.
func (g *Gate[T]) Next(now time.Time) (Grant[T], bool) {
	if g.waiting == 0 {
		return Grant[T]{}, false
	}
	for _, s := range g.setups {
		if e := s.deadlines.First(); e != nil && !now.Before(e.Deadline) {
			return g.release(now, e, step.WithheldExpired), true
		}
	}
	// The probe comes before the refusals, or callers that never wait could never close the breaker.
	if e, at := g.candidate(now); e != nil && !at.After(now) {
		return g.send(now, e), true
	}
	for _, s := range g.setups {
		if e, at, why := s.overdue(now, g.breaker.open); e != nil && !at.After(now) {
			return g.release(now, e, why), true
		}
	}
	return Grant[T]{}, false
}

// quota keeps one entry for each model name, and those come from the configuration.
func (g *Gate[T]) quota(modelName string) *quota {
	q := g.quotas[modelName]
	if q == nil {
		q = new(quota)
		g.quotas[modelName] = q
	}
	return q
}

func (g *Gate[T]) release(now time.Time, e *entry[T], withheld step.Withheld) Grant[T] {
	grant := Grant[T]{Ticket: e.Ticket, Withheld: withheld, Held: e.held(now)}
	g.remove(e)
	return grant
}

func (g *Gate[T]) send(now time.Time, e *entry[T]) Grant[T] {
	own := &e.line.setup.breaker
	g.inFlight++
	g.sends++
	g.takeTurn(e)
	grant := g.release(now, e, 0)
	grant.sent = send{number: g.sends, request: e.Request, fresh: e.Fresh, probe: g.breaker.open}
	grant.mark, grant.charge = g.quota(e.Model).charge(now, e.Tokens), g.meter.charge(now, e.Tokens)
	if g.limits.Tenants != nil {
		grant.debit = g.limits.Tenants.charge(now, e.Tenant, e.Tokens)
	}
	if grant.sent.probe {
		g.breaker.probeSent(now, grant.sent)
	}
	if own.open {
		own.probeSent(now, grant.sent)
	}
	return grant
}

// WantsRoom reports that a Large ticket needs nothing but memory to be sent.
func (g *Gate[T]) WantsRoom(now time.Time) bool {
	e := g.first(now, true, nil)
	if e == nil {
		return false
	}
	at, ok := g.readyAt(now, e)
	return ok && !at.After(now)
}

// Linger keeps a slot taken after Finish, until Leave.
func (g *Gate[T]) Linger() { g.lingering++ }

// Leave ends a Linger.
func (g *Gate[T]) Leave() { g.lingering-- }

// Finish ends a sent call. It reports whether the failure belongs to an outage,
// and so spends retry_budget and not max_retries.
func (g *Gate[T]) Finish(now time.Time, grant Grant[T], o Outcome) (outage bool) {
	busy := g.inFlight
	g.inFlight--
	g.meter.correct(now, grant.charge, grant.Tokens, o)
	g.limits.Tenants.settle(now, grant.debit, grant.Tokens, o)
	if !o.Cancelled {
		g.quota(grant.Model).heard(now, grant.mark, o)
	}
	return g.judgeSetup(now, grant.sent, g.find(grant.Setup), o, busy)
}

// judgeSetup is judge, and keeps the setups' downtime in step with the breakers.
func (g *Gate[T]) judgeSetup(now time.Time, sent send, own *setup[T], o Outcome, busy int) (outage bool) {
	wasOpen := g.breaker.open
	outage = g.judge(now, sent, &own.breaker, o, busy)
	own.downtime.run(now, g.breaker.open || own.breaker.open)
	if g.breaker.open != wasOpen {
		for _, s := range g.setups {
			s.downtime.run(now, g.breaker.open || s.breaker.open)
		}
	}
	return outage
}

// judge tells the throttle, the connection's breaker and the setup's own what an outcome shows.
func (g *Gate[T]) judge(now time.Time, sent send, own *breaker, o Outcome, busy int) (outage bool) {
	switch f := o.Failure; {
	case o.Cancelled, f != nil && !f.Transient && !f.Account && !f.Model:
		// A gateway can reject a bad request while the model behind it is down,
		// so a permanent failure proves neither health nor an outage.
		g.breaker.undecided(now, sent)
		own.undecided(now, sent)
		return false
	case f == nil:
		g.breaker.answered(sent, g.sends)
		own.answered(sent, g.sends)
		g.throttle.answered()
		return false
	case f.Model:
		g.breaker.undecided(now, sent)
		own.failed(now, sent, f)
	default:
		if isRateLimit(f) && !sent.probe {
			g.throttle.limited(sent, g.sends, busy)
		}
		if g.breaker.failed(now, sent, f); own.open {
			own.failed(now, sent, f)
		}
	}
	return g.breaker.open || own.open
}

// WakeAt returns when Next may yield without a Finish, or zero for never.
func (g *Gate[T]) WakeAt(now time.Time) time.Time {
	if g.waiting == 0 {
		return time.Time{}
	}
	_, wake := g.candidate(now)
	for _, s := range g.setups {
		if e := s.deadlines.First(); e != nil {
			wake = sooner(wake, e.Deadline)
		}
		if e, at, _ := s.overdue(now, g.breaker.open); e != nil {
			wake = sooner(wake, at)
		}
		if s.hasTurns() && s.awaitsProbe(now) {
			wake = sooner(wake, s.breaker.probeAt)
		}
	}
	if wake.IsZero() {
		return wake
	}
	return later(wake, now)
}

// SetShare sets this instance's fraction of the group-wide limits.
func (g *Gate[T]) SetShare(share float64) { g.meter.set(g.limits.rates(), share) }

// SetLeft sets what this instance may yet spend on now's UTC day.
func (g *Gate[T]) SetLeft(now time.Time, left float64) { g.meter.setLeft(now, left) }

// Status reports the gate's present state.
func (g *Gate[T]) Status() Status {
	return Status{InFlight: g.inFlight, Waiting: g.waiting, Limit: g.throttle.limit(), BreakerOpen: g.breaker.open}
}

// Full reports that every slot is taken, and that a call waits which is not Bulk.
func (g *Gate[T]) Full() bool {
	return g.waiting > g.bulk && g.inFlight+g.lingering >= g.throttle.limit()
}

// Idle reports that no call waits, beside those that stand aside: for their setup's model, their tenant's limit or a pause.
func (g *Gate[T]) Idle() bool {
	return !slices.ContainsFunc(g.setups, func(s *setup[T]) bool { return !s.breaker.open && s.hasTurns() })
}

// Holds reports that a setup's own breaker is open.
func (g *Gate[T]) Holds(setupName string) bool {
	s := g.find(setupName)
	return s != nil && s.breaker.open
}

// HeldSetups yields the setups whose own breakers are open, each with the number of its calls that wait.
func (g *Gate[T]) HeldSetups() iter.Seq2[string, int] {
	return func(yield func(string, int) bool) {
		for _, s := range g.setups {
			if s.breaker.open && !yield(s.name, s.waiting) {
				return
			}
		}
	}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// sooner takes a zero a as never.
func sooner(a, b time.Time) time.Time {
	if a.IsZero() || b.Before(a) {
		return b
	}
	return a
}
