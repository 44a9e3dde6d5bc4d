package operator

import "time"

func utcDay(at time.Time) int64 { return at.Unix() / (24 * 60 * 60) }

// spend adds a cost to the partition's state, so that the day's budget survives restarts and handovers.
func (l *loop) spend(p *partition, connection string, cost float64) {
	if cost <= 0 {
		return
	}
	if p.meta.SpentDay != utcDay(l.now) || p.meta.Spent == nil {
		p.meta.SpentDay, p.meta.Spent = utcDay(l.now), map[string]float64{}
	}
	p.meta.Spent[connection] += cost
	l.calls.spendingChanged = true
}

func (l *loop) spentToday(connection string) (cost float64) {
	for _, p := range l.partitions {
		if p.running() && p.meta.SpentDay == utcDay(l.now) {
			cost += p.meta.Spent[connection]
		}
	}
	return cost
}

func (l *loop) reportSpending() {
	if l.calls.spendingChanged {
		l.calls.spendingChanged = false
		for name, gate := range l.calls.connections {
			gate.SetSpent(l.now, l.spentToday(name))
		}
	}
}

// shareLimits gives this instance its partitions' share of the group's limits.
func (l *loop) shareLimits() {
	running := 0
	for _, p := range l.partitions {
		if p.running() {
			running++
		}
	}
	for _, gate := range l.calls.connections {
		gate.SetShare(float64(max(running, 1)) / float64(l.layout.Partitions))
	}
	l.calls.spendingChanged, l.snapshot.stale = true, true
}
