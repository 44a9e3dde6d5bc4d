package operator

import "slices"

const (
	// pacedRecentBytes is enough admitted work to keep the calls busy between two polls.
	pacedRecentBytes = 2 << 20
	// pacedRate is the requests a second from which the detour through Pebble costs real throughput.
	pacedRate = 1000
)

// pacer leaves a backlog in Kafka while it is being worked off quickly. Admitting
// it would start nothing sooner, and would write each request to Pebble and read
// it back. A slow backlog is admitted, so that the inbox shows and protects it.
type pacer struct {
	// passed counts the requests that left a lane in this second, and held that admission waited in it.
	passed int
	held   bool
	// heldBefore is held of the second before, which makes this one a whole second of waiting.
	heldBefore bool
	slow       bool
}

func (p *pacer) everySecond(backlog bool) {
	p.slow = p.passed < pacedRate && (p.slow && backlog || p.held && p.heldBefore)
	p.passed, p.held, p.heldBefore = 0, false, p.held
}

// paced reports whether admission should wait.
func (l *loop) paced() bool {
	s := &l.scheduler
	if s.slow || s.recentBytes < pacedRecentBytes {
		return false
	}
	// The next request may be for a connection that has nothing to do.
	for name := range l.calls.connections {
		if !l.hasBacklog(func(lane *lane) bool { return slices.Contains(l.plans.connections[lane.id], name) }) {
			return false
		}
	}
	s.held = true
	return true
}

func (l *loop) hasBacklog(matches func(*lane) bool) bool {
	for _, p := range l.partitions {
		for _, lane := range p.lanes {
			if !lane.empty() && matches(lane) {
				return true
			}
		}
	}
	return false
}
