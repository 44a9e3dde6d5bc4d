package operator

import (
	"time"

	"github.com/chatprocessor/chat-processor/pkg/state"
)

// A fast disk would be synced for every few results, and a busy instance would
// spend a tenth of its CPU on that. So a sync of busySync results or more is
// followed by the next no sooner than syncInterval after its start.
const (
	busySync     = 3
	syncInterval = 2 * time.Millisecond
)

// journal syncs all the results that have gathered at once. It goes on while the
// loop is held up: what it holds is bounded by the gates' concurrency.
func (c *caller) journal() {
	var synced []completion
	var notBefore time.Time
	for {
		var results chan<- []completion
		if len(synced) > 0 {
			results = c.results
		}
		select {
		case <-c.ctx.Done():
			return
		case results <- synced:
			synced = nil
		case first := <-c.finished:
			// Offer what is synced first, so that a steady stream cannot put its delivery off.
			select {
			case results <- synced:
				synced = nil
			default:
			}
			time.Sleep(time.Until(notBefore))
			began, gathered := time.Now(), c.gather(first)
			if c.record(gathered) != nil {
				return // The store reports its own failure.
			}
			if synced = append(synced, gathered...); len(gathered) >= busySync {
				notBefore = began.Add(syncInterval)
			}
		}
	}
}

func (c *caller) gather(first completion) []completion {
	waiting := len(c.finished)
	gathered := append(make([]completion, 0, waiting+1), first)
	for range waiting {
		gathered = append(gathered, <-c.finished)
	}
	return gathered
}

func (c *caller) record(completions []completion) error {
	outcomes := make([]state.Outcome, 0, len(completions))
	for _, done := range completions {
		if done.result != nil {
			outcomes = append(outcomes, state.Outcome{Key: done.flight.key, Result: done.result})
		}
	}
	if len(outcomes) == 0 {
		return nil
	}
	return c.store.Record(outcomes)
}
