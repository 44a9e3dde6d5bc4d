package deadletter

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/chatprocessor/chat-processor/internal/chat/step"
	"github.com/chatprocessor/chat-processor/internal/kafka/scan"
	"github.com/chatprocessor/chat-processor/internal/pipeline/stages"
	"github.com/chatprocessor/chat-processor/internal/selector"
	"github.com/chatprocessor/chat-processor/pkg/events"
)

// Filter selects letters. The zero value selects all of the group's.
type Filter struct {
	// Selector goes by the time of the letter, not of its request.
	selector.Selector
	Reasons []string
}

// IsZero reports that nothing is set.
func (f *Filter) IsZero() bool { return f.Selector.IsZero() && len(f.Reasons) == 0 }

func (r *reading) selects(ctx context.Context, l *Letter, record *kgo.Record) (bool, error) {
	f, facts := &r.filter, selector.OfRecord(record)
	if len(f.Reasons) > 0 && !slices.Contains(f.Reasons, l.Reason) || !f.MayMatch(facts) {
		return false, nil
	}
	// A letter has no id when that is very long, or when its request was refused before it was given one.
	if len(f.Models)+len(f.Tenants) > 0 || len(f.IDs) > 0 && l.RequestID == "" {
		request, err := r.requestOf(ctx, l, record)
		if err != nil {
			return false, err
		}
		if request != nil {
			origin := step.Origin{Scope: step.Scope{TopicID: r.requests.ID}, Partition: l.SourcePartition, Offset: l.SourceOffset}
			if facts = facts.WithRequest(origin, request); r.cfg.Pipeline != nil {
				facts = facts.WithRecord(origin, request)
			}
		}
	}
	facts.ID = cmp.Or(l.RequestID, facts.ID)
	return f.Matches(facts), nil
}

// requestOf returns nil for a letter whose request is gone or unreadable.
func (r *reading) requestOf(ctx context.Context, l *Letter, record *kgo.Record) (_ *events.ChatRequest, err error) {
	if l.SourceTopic != r.cfg.Kafka.Topics.Requests {
		return nil, nil
	}
	if r.requests == nil {
		if r.requests, err = r.scanner.Optional(ctx, l.SourceTopic, scan.Stable); err != nil {
			return nil, err
		}
	}
	source, err := r.sourceOf(ctx, &item{Letter: *l, Key: record.Key, Value: record.Value, Headers: slices.Clone(record.Headers)})
	switch {
	case err == nil && r.cfg.Pipeline != nil:
		return r.requestOfRecord(ctx, source)
	case source == nil:
		return nil, err
	}
	request, _ := events.DecodeChatRequest(source.Value)
	return request, nil
}

// requestOfRecord goes by the pipeline's present rules. A record that is gone, or gives no request, still has the pipeline's model.
func (r *reading) requestOfRecord(ctx context.Context, source *kgo.Record) (_ *events.ChatRequest, err error) {
	var verdict stages.Verdict
	if source != nil && len(r.filter.Tenants) > 0 {
		if r.rules == nil {
			if r.rules, err = stages.NewReader(r.cfg); err != nil {
				return nil, err
			}
		}
		verdict, err = r.rules.Read(ctx, source)
	}
	return cmp.Or(verdict.Request, &events.ChatRequest{Model: r.cfg.Pipeline.Model}), err
}
