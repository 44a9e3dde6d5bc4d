package limit

import (
	"iter"
	"slices"
	"time"

	"github.com/chatprocessor/chat-processor/internal/fair"
	"github.com/chatprocessor/chat-processor/internal/priority"
)

// Class says whose turn a call takes.
type Class struct {
	// Priority is normal when it is None.
	Priority priority.Level
	Tenant   string
	// Asked is the setup or router that the request names.
	Asked string
	// Group stands for the consumer group of the request. Those that ask for the same setup take turns.
	Group int
	// Pipeline is that group's name in a Pause. It is empty for the requests topic.
	Pipeline string
}

// party is one tenant's calls of one priority. It exists while some wait.
type party[T any] struct {
	key partyKey
	tag fair.Tag
	// number breaks ties, in the order in which parties came.
	number uint64
	held   bool
	lines  []*line[T]
}

type partyKey struct {
	priority priority.Level
	tenant   string
}

// line is a party's calls of one size to one setup, oldest first. A party's lines take equal turns.
type line[T any] struct {
	party *party[T]
	setup *setup[T]
	class Class
	large bool
	// lastTurn is the gate's count of events when the line came, or was last served.
	lastTurn uint64
	paused   bool
	// round is the last that was served, and rounds has each source's latest.
	round  uint64
	rounds map[int32]uint64

	fresh, retried fair.Heap[*entry[T], byRound[T]]
	inSetup        fair.Place
}

// byTurn orders the lines of one priority.
type byTurn[T any] struct{}

func (byTurn[T]) Place(l *line[T]) *fair.Place { return &l.inSetup }

func (byTurn[T]) Before(a, b *line[T]) bool {
	switch {
	case a.party == b.party:
		return a.lastTurn < b.lastTurn
	case a.party.tag != b.party.tag:
		return a.party.tag < b.party.tag
	}
	return a.party.number < b.party.number
}

func (l *line[T]) size() int { return len(l.fresh.Items()) + len(l.retried.Items()) }

func (l *line[T]) entries() iter.Seq[*entry[T]] {
	return slices.Values(slices.Concat(l.fresh.Items(), l.retried.Items()))
}

func (l *line[T]) set(e *entry[T], in bool) {
	if e.Fresh {
		l.fresh.Set(e, in)
	} else {
		l.retried.Set(e, in)
	}
}

func (l *line[T]) roundFor(source int32) uint64 {
	if l.size() == 0 { // Most lines never hold a second ticket.
		return l.round
	}
	if l.rounds == nil {
		l.rounds = map[int32]uint64{}
	}
	l.rounds[source] = max(l.rounds[source], l.round) + 1
	return l.rounds[source]
}

// place gives the line its turns, unless it has to stand aside.
func (l *line[T]) place() {
	l.setup.turnsOf(l.class.Priority, l.large).Set(l, l.size() > 0 && !l.paused && !l.party.held)
}

func (l *line[T]) oldest() *entry[T] {
	fresh, retried := l.fresh.First(), l.retried.First()
	return l.oldestPreferring(retried == nil || fresh != nil && byRound[T]{}.Before(fresh, retried))
}

func (l *line[T]) oldestPreferring(wantFresh bool) *entry[T] {
	if fresh := l.fresh.First(); l.retried.First() == nil || wantFresh && fresh != nil {
		return fresh
	}
	return l.retried.First()
}

// setTag moves a party's lines to their new places. Each heap may have only one line out of place at a time.
func (p *party[T]) setTag(tag fair.Tag) {
	for _, l := range p.lines[1:] {
		l.setup.turnsOf(l.class.Priority, l.large).Set(l, false)
	}
	p.tag = tag
	for _, l := range p.lines {
		l.place()
	}
}

func (g *Gate[T]) lineFor(now time.Time, t *Ticket[T]) *line[T] {
	key := partyKey{t.Priority, t.Tenant}
	p := g.parties[key]
	if p == nil {
		p = &party[T]{key: key, tag: g.firstTag(key), number: g.events, held: g.isHeld(key.tenant)}
		g.parties[key] = p
	}
	for _, l := range p.lines {
		if l.setup.name == t.Setup && l.class == t.Class && l.large == t.Large {
			return l
		}
	}
	l := &line[T]{party: p, setup: g.setupFor(now, t.Setup), class: t.Class, large: t.Large, lastTurn: g.events, paused: g.standsAside(t.Class, t.Setup)}
	p.lines = append(p.lines, l)
	return l
}

// takeTurn sends a line, its party and its priority to the back.
func (g *Gate[T]) takeTurn(e *entry[T]) {
	l, p := e.line, e.line.party
	g.events++
	g.priorities.Took(p.key.priority)
	l.lastTurn, l.round = g.events, max(l.round, e.round)
	l.place()
	p.setTag(g.clocks[p.key.priority].Take(p.tag, g.weightOf(p.key.tenant)))
}

func (g *Gate[T]) remove(e *entry[T]) {
	l, p := e.line, e.line.party
	if g.waiting--; e.Bulk {
		g.bulk--
	}
	l.setup.set(e, false)
	l.set(e, false)
	if e.line = nil; l.size() > 0 {
		return
	}
	l.place()
	if p.lines = slices.DeleteFunc(p.lines, func(other *line[T]) bool { return other == l }); len(p.lines) == 0 {
		delete(g.parties, p.key)
		g.departed.add(p.key, p.tag)
	}
}

func (g *Gate[T]) lines() iter.Seq[*line[T]] {
	return func(yield func(*line[T]) bool) {
		for _, p := range g.parties {
			for _, l := range p.lines {
				if !yield(l) {
					return
				}
			}
		}
	}
}

// Review is told of a tenant whose hold has begun or ended.
func (g *Gate[T]) Review(tenant string) {
	for _, level := range priority.Levels() {
		if p := g.parties[partyKey{level, tenant}]; p != nil {
			p.held = g.isHeld(tenant)
			p.setTag(g.clocks[level].Rejoin(p.tag))
		}
	}
}

func (g *Gate[T]) isHeld(tenant string) bool {
	return g.limits.Tenants != nil && g.limits.Tenants.Held(tenant)
}

func (g *Gate[T]) weightOf(tenant string) int {
	if g.limits.WeightOf == nil {
		return 1
	}
	return g.limits.WeightOf(tenant)
}

// Waiting yields the number of calls that wait in each line.
func (g *Gate[T]) Waiting() iter.Seq2[Class, int] {
	return func(yield func(Class, int) bool) {
		for l := range g.lines() {
			if !yield(l.class, l.size()) {
				return
			}
		}
	}
}

// MostUrgent is the highest priority among a tenant's calls that wait for nothing but their turn and their tenant, or None.
func (g *Gate[T]) MostUrgent(tenant string) priority.Level {
	for _, level := range priority.Levels() {
		p := g.parties[partyKey{level, tenant}]
		if p != nil && slices.ContainsFunc(p.lines, func(l *line[T]) bool { return !l.paused && !l.setup.downtime.running }) {
			return level
		}
	}
	return priority.None
}
