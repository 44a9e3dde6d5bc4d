package limit

import (
	"slices"
	"testing"
	"time"

	"github.com/chatprocessor/chat-processor/internal/chat/step"
	"github.com/chatprocessor/chat-processor/pkg/model"
)

var (
	noon        = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	serverError = Outcome{Failure: &model.Failure{Transient: true, HTTPStatus: 500}}
	rateLimited = Outcome{Failure: &model.Failure{Transient: true, HTTPStatus: 429}}
	badRequest  = Outcome{Failure: &model.Failure{HTTPStatus: 400}}
)

// bench is a gate with a clock.
type bench struct {
	*Gate[int]
	t   *testing.T
	now time.Time
}

func newBench(t *testing.T, l Limits) *bench { return &bench{NewGate[int](l), t, noon} }

func ticket(id int) Ticket[int] {
	return Ticket[int]{Value: id, Request: uint64(id), Fresh: true, Budget: time.Hour}
}

func (b *bench) add(id int, changes ...func(*Ticket[int])) Receipt[int] {
	t := ticket(id)
	for _, change := range changes {
		change(&t)
	}
	return b.Add(b.now, t)
}

func retried(t *Ticket[int])  { t.Fresh = false }
func skipping(t *Ticket[int]) { t.SkipOutage = true }

func costing(tokens int64) func(*Ticket[int]) { return func(t *Ticket[int]) { t.Tokens = tokens } }

func (b *bench) drain() (grants []Grant[int]) {
	for grant, ok := b.Next(b.now); ok; grant, ok = b.Next(b.now) {
		grants = append(grants, grant)
	}
	return grants
}

func (b *bench) expect(withheld step.Withheld, ids ...int) []Grant[int] {
	b.t.Helper()
	grants := b.drain()
	if !slices.EqualFunc(grants, ids, func(g Grant[int], id int) bool { return g.Value == id && g.Withheld == withheld }) {
		b.t.Fatalf("at %v: got %+v, want %v with refusal %d", b.now.Sub(noon), grants, ids, withheld)
	}
	return grants
}

// wake checks when the gate next yields, and that it does not a moment earlier.
func (b *bench) wake(after time.Duration) {
	b.t.Helper()
	at := b.WakeAt(b.now)
	if got := at.Sub(b.now); got != after {
		b.t.Fatalf("wakes after %v, want %v", got, after)
	}
	b.now = at.Add(-1)
	b.expect(0)
	b.now = at
}

func (b *bench) run(id int, o Outcome, changes ...func(*Ticket[int])) bool {
	b.t.Helper()
	b.add(id, changes...)
	return b.Finish(b.now, b.expect(0, id)[0], o)
}

func (b *bench) trip() {
	b.t.Helper()
	for i := 1; i <= 20; i++ {
		if outage := b.run(1000+i, serverError); outage != (i == 20) {
			b.t.Fatalf("failure %d: outage is %v", i, outage)
		}
	}
}

func TestPlainQueueKeepsOrder(t *testing.T) {
	b := newBench(t, Limits{MaxConcurrency: 2})
	b.add(1, retried, func(t *Ticket[int]) { t.Budget = 0 })
	b.add(2, skipping)
	third := b.add(3)
	b.add(4, retried, skipping)
	b.add(5)
	first := b.expect(0, 1, 2)
	if !b.WakeAt(b.now).IsZero() || b.Status() != (Status{InFlight: 2, Waiting: 3, Limit: 2}) {
		t.Fatalf("wake %v, status %+v", b.WakeAt(b.now), b.Status())
	}
	third.Withdraw()
	b.now = b.now.Add(2 * time.Hour)
	b.Finish(b.now, first[0], Outcome{})
	b.Finish(b.now, first[1], Outcome{Cancelled: true})
	if held := b.expect(0, 4, 5)[1].Held; held != 0 {
		t.Fatalf("waiting for a limit counted as %v of outage", held)
	}
}

func TestWhatOpensTheBreaker(t *testing.T) {
	account := Outcome{Failure: &model.Failure{Account: true, HTTPStatus: 401}}
	for name, test := range map[string]struct {
		call func(i int) (int, Outcome)
		open bool
	}{
		"nineteen requests, over and over": {func(i int) (int, Outcome) { return i % 19, serverError }, false},
		"bad requests":                     {func(i int) (int, Outcome) { return i, badRequest }, false},
		"an answer now and then": {func(i int) (int, Outcome) {
			return i, map[bool]Outcome{false: serverError}[i%20 == 0]
		}, false},
		"a bad key": {func(i int) (int, Outcome) { return i, account }, true},
		"an outage behind a gateway that still validates": {func(i int) (int, Outcome) {
			return i, []Outcome{serverError, badRequest}[i%2]
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			b, open := newBench(t, Limits{}), false
			for i := 0; i < 200 && !open; i++ {
				open = b.run(test.call(i))
			}
			if open != test.open || b.Status().BreakerOpen != open {
				t.Fatalf("open is %v", open)
			}
		})
	}
}

func TestProbesSlowDownAndRotate(t *testing.T) {
	b := newBench(t, Limits{MaxConcurrency: 8})
	b.trip()
	b.add(1, retried)
	b.add(2, retried)
	for id := 3; id <= 6; id++ {
		b.add(id)
	}
	for _, probe := range []struct{ after, id int }{{1, 3}, {2, 4}, {4, 5}, {8, 1}, {15, 6}, {15, 2}, {15, 3}} {
		b.wake(time.Duration(probe.after) * time.Second)
		if !b.Finish(b.now, b.expect(0, probe.id)[0], rateLimited) {
			t.Fatal("a failed probe was not an outage")
		}
		b.add(probe.id, retried)
	}
	b.wake(15 * time.Second)
	b.Finish(b.now, b.expect(0, 4)[0], Outcome{Failure: &model.Failure{Transient: true, RetryAfter: time.Minute}})
	b.wake(time.Minute)
	b.Finish(b.now, b.expect(0, 5)[0], badRequest)
	b.Finish(b.now, b.expect(0, 1)[0], Outcome{})
	if held := b.expect(0, 6, 2, 3)[2].Held; held != 75*time.Second {
		t.Fatalf("held for %v", held)
	}
}

func TestHangingCallsNeitherBlockProbesNorReopen(t *testing.T) {
	b := newBench(t, Limits{MaxConcurrency: 100})
	for id := range 30 {
		b.add(id)
	}
	hanging := b.drain()
	b.trip()
	b.add(31)
	b.add(32)
	b.wake(time.Second)
	b.expect(0, 31)
	b.wake(30 * time.Second)
	b.Finish(b.now, b.expect(0, 32)[0], Outcome{})
	for _, grant := range hanging {
		if b.Finish(b.now, grant, serverError) {
			t.Fatal("a call from the last outage opened the breaker")
		}
	}
	b.trip()
}

func TestFallbackCallsMoveOnOrProbe(t *testing.T) {
	b := newBench(t, Limits{})
	b.trip()
	b.add(1, skipping)
	b.expect(step.WithheldOutage, 1)
	b.now = b.now.Add(time.Second)
	b.run(2, Outcome{}, skipping, func(t *Ticket[int]) { t.Budget = 0 })
	if b.Status().BreakerOpen {
		t.Fatal("the probe did not close the breaker")
	}
}

func TestRefusalsComeOnTime(t *testing.T) {
	b := newBench(t, Limits{TokensPerMinute: 20})
	b.trip()
	b.meter.charge(b.now, 21)
	b.add(1, func(t *Ticket[int]) { t.Budget, t.Deadline = 1<<63-1, noon.AddDate(7000, 0, 0) })
	b.add(2, func(t *Ticket[int]) { t.Budget = 10 * time.Second })
	b.add(3, func(t *Ticket[int]) { t.Deadline = noon.Add(3 * time.Second) })
	b.wake(3 * time.Second)
	b.expect(step.WithheldExpired, 3)
	b.wake(7 * time.Second)
	if held := b.expect(step.WithheldBudget, 2)[0].Held; held != 10*time.Second {
		t.Fatalf("held for %v", held)
	}
	b.wake(51 * time.Second)
	b.expect(0, 1)
}

func TestTokensAreCorrected(t *testing.T) {
	b := newBench(t, Limits{TokensPerMinute: 2000})
	b.SetShare(0.5)
	b.add(1, costing(900))
	b.add(2, costing(200))
	b.Finish(b.now, b.expect(0, 1)[0], Outcome{Tokens: 100})
	b.Finish(b.now, b.expect(0, 2)[0], Outcome{Tokens: 900})
	b.add(3, costing(10))
	b.add(4, costing(5000))
	b.wake(windowSpan)
	slow := b.expect(0, 3)[0]
	b.wake(windowSpan)
	b.Finish(b.now, b.expect(0, 4)[0], Outcome{Failure: &model.Failure{Unsent: true}})
	b.Finish(b.now, slow, Outcome{Tokens: 1010})
	b.add(5, costing(1))
	b.wake(windowSpan)
	b.expect(0, 5)
}

func TestSmallShares(t *testing.T) {
	b := newBench(t, Limits{RequestsPerMinute: 1})
	b.SetShare(0)
	b.add(1)
	b.add(2)
	b.expect(0)
	b.SetShare(0.25)
	b.expect(0, 1)
	b.wake(4 * windowSpan)
	b.expect(0, 2)
}

func TestDailyBudgetWaitsForTheNextUTCDay(t *testing.T) {
	b := newBench(t, Limits{DailyBudget: 10})
	b.now = noon.In(time.FixedZone("east", 5*3600))
	b.SetShare(0.5)
	b.SetLeft(b.now, 0.01)
	b.run(1, Outcome{})
	b.SetLeft(b.now, 0)
	b.add(2)
	b.wake(12 * time.Hour)
	b.expect(0, 2)
}

func TestOneWaveOfRateLimitsHalvesOnce(t *testing.T) {
	b := newBench(t, Limits{MaxConcurrency: 16})
	b.run(99, rateLimited)
	b.run(99, rateLimited, retried)
	if b.Status().Limit != 16 {
		t.Fatal("one request cut the limit")
	}
	for id := range 16 {
		b.add(id)
	}
	for _, grant := range b.drain() {
		b.Finish(b.now, grant, rateLimited)
	}
	if limit := b.Status().Limit; limit != 8 {
		t.Fatalf("the limit is %d, want 8", limit)
	}
}

func BenchmarkGateWith200000Waiting(b *testing.B) {
	g := NewGate[int](Limits{MaxConcurrency: 1})
	for id := range 200_000 {
		g.Add(noon, ticket(id))
	}
	for b.Loop() {
		grant, _ := g.Next(noon)
		g.Finish(noon, grant, Outcome{})
		g.Add(noon, grant.Ticket)
	}
}

func TestSmallCallsPassOneThatWaitsForRoom(t *testing.T) {
	room := int64(10)
	b := newBench(t, Limits{MaxConcurrency: 3, Fits: func(bytes int64, _ bool) bool { return bytes <= room }})
	large := func(t *Ticket[int]) { t.Large, t.Bytes = true, 100 }
	b.add(1, large)
	b.add(2)
	b.add(3, large, func(t *Ticket[int]) { t.Deadline = noon.Add(time.Minute) })
	b.expect(0, 2)
	if !b.WantsRoom(b.now) {
		t.Error("the large call does not ask for room")
	}
	b.wake(time.Minute)
	b.expect(step.WithheldExpired, 3)
	b.add(4)
	room = 100
	b.expect(0, 1, 4)
	room = 10
	if b.add(5, large); b.WantsRoom(b.now) {
		t.Error("a call that has no slot asks for room")
	}
}

func TestLingeringResultKeepsItsSlot(t *testing.T) {
	b := newBench(t, Limits{MaxConcurrency: 1})
	b.add(1)
	b.add(2)
	b.Finish(b.now, b.expect(0, 1)[0], Outcome{})
	b.Linger()
	b.expect(0)
	b.Leave()
	b.expect(0, 2)
}

func TestAGateIsFullOnlyWhileAnOrdinaryCallWaits(t *testing.T) {
	b := newBench(t, Limits{MaxConcurrency: 1})
	bulk := func(t *Ticket[int]) { t.Bulk = true }
	expectFull := func(want bool, when string) {
		t.Helper()
		if b.Full() != want {
			t.Fatalf("%s: Full is %v", when, !want)
		}
	}
	b.add(1, bulk)
	second := b.add(2, bulk)
	b.expect(0, 1)
	expectFull(false, "with a round that waits for itself")
	ordinary := b.add(3)
	expectFull(true, "with another request behind it")
	second.Withdraw()
	expectFull(true, "with only that request")
	ordinary.Withdraw()
	expectFull(false, "with none")
}
