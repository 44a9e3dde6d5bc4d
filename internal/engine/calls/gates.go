package calls

import (
	"iter"
	"log/slog"
	"slices"
	"time"

	"github.com/chatprocessor/chat-processor/internal/chat/step"
	"github.com/chatprocessor/chat-processor/internal/config"
	"github.com/chatprocessor/chat-processor/internal/llm/limit"
	"github.com/chatprocessor/chat-processor/internal/share"
	"github.com/chatprocessor/chat-processor/pkg/model"
)

// otherConcurrency bounds the calls that have no limit of their own, such as routing executors.
const otherConcurrency = 256

type gate = limit.Gate[ticket]

type ticket struct {
	id   ID
	tool bool
}

// Gates has a gate for each connection, tool and MCP server.
type Gates struct {
	log                         *slog.Logger
	cfg                         *config.Config
	names                       []string
	all                         []*gate
	connections, tools, servers map[string]*gate
	other                       *gate
	// nameOf has the connections' gates, those that a reload has removed too.
	nameOf  map[*gate]string
	room    room
	tenants *limit.Tenants
	pauses  []limit.Pause
	// stopped says, for each group, that its calls stand aside.
	stopped []bool
	// now and left are as of the last SetShare.
	now        time.Time
	left       func(share.Subject) float64
	precedence precedence
	// turn is the gate that next tries first.
	turn int
}

// NewGates gives each gate the whole of its limits, until SetShare. All their calls together get that many bytes.
func NewGates(cfg *config.Config, bytes int64, log *slog.Logger) *Gates {
	g := &Gates{log: log, nameOf: map[*gate]string{}}
	g.left = func(share.Subject) float64 { return 0 }
	g.room.limit, g.tenants = bytes, limit.NewTenants(g.ratesOf, func(tenant string) float64 { return g.left(share.Tenant.Named(tenant)) })
	g.build(cfg)
	return g
}

// Names lists the model connections.
func (g *Gates) Names() []string { return g.names }

// Concurrency is a connection's max_concurrency.
func (g *Gates) Concurrency(name string) int {
	return g.cfg.Connections[slices.Index(g.names, name)].MaxConcurrency
}

// HeldSetups yields a connection's setups whose own breakers are open, each with the number of its calls that wait.
func (g *Gates) HeldSetups(connection string) iter.Seq2[string, int] {
	return g.connections[connection].HeldSetups()
}

// Status describes a connection.
func (g *Gates) Status(name string) limit.Status { return g.connections[name].Status() }

// InFlight counts the calls of all gates.
func (g *Gates) InFlight() (calls int) {
	for _, gate := range g.all {
		calls += gate.Status().InFlight
	}
	return calls
}

// Overdrawn reports that a large call which exceeds the calls' memory is under way.
func (g *Gates) Overdrawn() bool { return g.room.large > g.room.limit }

// AnyFull reports that an ordinary request waits for a slot at some gate.
func (g *Gates) AnyFull() bool { return slices.ContainsFunc(g.all, (*gate).Full) }

// SetShare gives the instance its fraction of the group's rates, and says what it may yet spend today.
// review has every tenant that waits for its budget judged anew.
func (g *Gates) SetShare(now time.Time, ofRates float64, left func(share.Subject) float64, review bool) {
	g.now, g.left = now, left
	if g.tenants.SetShare(ofRates); review {
		g.tenants.Review()
	}
	for i := range g.cfg.Connections {
		c := &g.cfg.Connections[i]
		g.connections[c.Name].SetShare(ofRates)
		if c.DailyBudget > 0 {
			g.connections[c.Name].SetLeft(now, left(share.Connection.Named(c.Name)))
		}
	}
}

func (g *Gates) isStopped(group int) bool { return g.stopped[group] }

func (g *Gates) setStopped(now time.Time, group int, stopped bool) {
	if g.stopped[group] == stopped {
		return
	}
	g.stopped[group] = stopped
	for _, gate := range g.all {
		gate.ReviewPauses(now)
	}
}

// giveBack ends a grant for which no call was made.
func (g *Gates) giveBack(now time.Time, grant Grant) {
	g.use(grant)
	g.finish(now, grant, limit.OutcomeOf(nil))
	g.release(grant)
}

// use is told when a grant's call is made.
func (g *Gates) use(grant Grant) {
	if grant.grant.Large {
		g.room.unsent--
	}
}

// release frees the slot and the memory of a grant that has finished.
func (g *Gates) release(grant Grant) {
	grant.gate.Leave()
	g.room.add(-grant.grant.Bytes, grant.grant.Large)
}

// finish tells the gate how a call ended, and reports whether that belongs to an outage.
func (g *Gates) finish(now time.Time, grant Grant, outcome limit.Outcome) (outage bool) {
	gate, setup, failure := grant.gate, grant.grant.Setup, outcome.Failure
	if failure != nil && failure.Model && !g.isConfigured(grant) {
		// The request began before its setup was mended. Holding it would keep those that can succeed from starting.
		outcome.Failure = new(*failure)
		outcome.Failure.Model = false
	}
	defer gate.Linger()
	return g.judge(gate, setup, grant.grant.Model, failure, func() bool { return gate.Finish(now, grant.grant, outcome) })
}

// judge logs what finish does to the breakers.
func (g *Gates) judge(gate *gate, setup, modelName string, failure *model.Failure, finish func() (outage bool)) (outage bool) {
	wasOpen, wasHeld := gate.Status().BreakerOpen, gate.Holds(setup)
	outage = finish()
	open, held := gate.Status().BreakerOpen, gate.Holds(setup)
	if open == wasOpen && held == wasHeld {
		return outage
	}
	log := g.log.With("connection", g.nameOf[gate])
	if open && !wasOpen {
		log.Warn("the breaker has opened; calls are held until the provider answers", "reason", failure.Reason, "http_status", failure.HTTPStatus)
	} else if wasOpen && !open {
		log.Info("the breaker has closed")
	}
	if held && !wasHeld {
		log.Warn("a setup's breaker has opened; its calls are held until its model answers",
			"setup", setup, "model", modelName, "reason", failure.Reason, "http_status", failure.HTTPStatus)
	} else if wasHeld && !held {
		log.Info("a setup's breaker has closed", "setup", setup)
	}
	return outage
}

// isConfigured reports that a model call went where its setup's calls go now.
func (g *Gates) isConfigured(grant Grant) bool {
	return slices.ContainsFunc(g.cfg.Setups, func(s config.Setup) bool {
		return s.Name == grant.grant.Setup && s.Model == grant.grant.Model && g.connections[s.Connection] == grant.gate
	})
}

// of returns nil for a connection that has left the configuration.
func (g *Gates) of(call *step.Call) *gate {
	switch {
	case call.Model != nil:
		return g.connections[call.Model.Connection]
	case call.Tool != nil && g.servers[call.Tool.Server] != nil:
		return g.servers[call.Tool.Server]
	case call.Tool != nil && call.Tool.Server == "" && g.tools[call.Tool.Name] != nil:
		return g.tools[call.Tool.Name]
	}
	return g.other
}

func (g *Gates) next(now time.Time) (Grant, bool) {
	g.room.reviewClaim(now)
	for range g.all {
		g.turn = (g.turn + 1) % len(g.all)
		gate := g.all[g.turn]
		grant, ok := gate.Next(now)
		if !ok {
			if g.room.claimant == nil && gate.WantsRoom(now) {
				g.room.claimant = gate
			}
			continue
		}
		if grant.Withheld == 0 {
			if grant.Setup != "" {
				g.tookTurn(grant.Tenant, grant.Priority)
			}
			g.room.add(grant.Bytes, grant.Large)
			if grant.Large {
				g.room.claimant = nil
				g.room.unsent++
			}
		}
		return Grant{gate: gate, grant: grant}, true
	}
	return Grant{}, false
}
