// Package deadletter lists a group's dead letters and resubmits them, each at most once.
package deadletter

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/chatprocessor/chat-processor/internal/audit/spill"
	"github.com/chatprocessor/chat-processor/internal/config"
	"github.com/chatprocessor/chat-processor/internal/format"
	"github.com/chatprocessor/chat-processor/internal/kafka/scan"
	"github.com/chatprocessor/chat-processor/internal/pipeline/stages"
)

// Letter is a dead letter without its content.
type Letter struct {
	// Partition and Offset are on the dead letters topic.
	Partition       int32     `json:"partition"`
	Offset          int64     `json:"offset"`
	Time            time.Time `json:"time"`
	Pipeline        string    `json:"pipeline,omitempty"`
	RequestID       string    `json:"request_id,omitempty"`
	Reason          string    `json:"reason"`
	Message         string    `json:"message"`
	Detail          string    `json:"detail,omitempty"`
	SourceTopic     string    `json:"source_topic"`
	SourcePartition int32     `json:"source_partition"`
	SourceOffset    int64     `json:"source_offset"`
	ToolsRan        bool      `json:"tools_ran"`
	ValueOmitted    bool      `json:"value_omitted,omitempty"`
	// Forgotten is set for a request that `forget` ended.
	Forgotten bool `json:"forgotten,omitempty"`
	// Redrives counts the earlier runs of a pipeline's record.
	Redrives int `json:"redrives,omitempty"`
	// RedrivenAs is the id under which the letter was resubmitted. It is a new one, except in a pipeline.
	RedrivenAs string `json:"redriven_as,omitempty"`
}

// mark is the value of a record of the redrives topic.
type mark struct {
	// TopicID is that of the dead letters topic, in hex.
	TopicID string `json:"topic_id"`
	// Letter has the letter's positions and time, and RedrivenAs.
	Letter Letter `json:"letter"`
}

// item is a mark, or else a letter with its record.
type item struct {
	Letter     Letter
	IsMark     bool
	Key, Value []byte
	Headers    []kgo.RecordHeader
}

// reading is one pass over the letters and their marks.
type reading struct {
	cfg     *config.Config
	scanner *scan.Scanner
	filter  Filter
	// forRedrive keeps the records, in the order of their sources, and waits for open marks.
	forRedrive bool

	topicID [16]byte
	// requests is nil until a letter needs its source.
	requests *scan.Topic
	// rules is nil until a letter's tenant has to be found by a pipeline's.
	rules *stages.Reader
	// kin are the configuration's groups, which share the topic.
	kin []string
	// others counts the letters of other groups, and records that are no dead letter.
	others int
}

// List visits the selected letters, oldest first. It returns how many records
// of the topic it passed over because they are no letters of the configuration's groups.
func List(ctx context.Context, scanner *scan.Scanner, cfg *config.Config, filter Filter, visit func(*Letter) error) (others int, err error) {
	r := &reading{cfg: cfg, scanner: scanner, filter: filter}
	err = r.each(ctx, func(it *item) error { return visit(&it.Letter) })
	return r.others, err
}

func (r *reading) each(ctx context.Context, visit func(*item) error) error {
	var items spill.Sorter[item]
	defer items.Close()
	defer func() { r.rules.Close() }()
	letters, err := r.scanner.Topic(ctx, r.cfg.Kafka.Topics.DeadLetters, scan.Written)
	if err != nil {
		return err
	}
	r.topicID, r.kin = letters.ID, []string{"", r.cfg.SharedGroup()}
	for _, p := range r.cfg.Pipelines {
		r.kin = append(r.kin, r.cfg.SharedGroup()+"-"+p.Name)
	}
	if err := r.readMarks(ctx, &items); err != nil {
		return err
	}
	spans, err := r.scanner.Since(ctx, letters, r.filter.Since)
	if err != nil {
		return err
	}
	if err := r.scanner.Read(ctx, spans, func(record *kgo.Record) error { return r.addLetter(ctx, &items, record) }); err != nil {
		return err
	}
	var marked Letter
	return items.Drain(ctx, func(_ []byte, it *item) error {
		if it.IsMark {
			marked = it.Letter
			return nil
		}
		if marked.Partition == it.Letter.Partition && marked.Offset == it.Letter.Offset {
			it.Letter.RedrivenAs = marked.RedrivenAs
		}
		return visit(it)
	})
}

func (r *reading) readMarks(ctx context.Context, items *spill.Sorter[item]) error {
	describe, end := r.scanner.Optional, scan.Stable
	if r.forRedrive {
		describe, end = r.scanner.Topic, scan.Written
	}
	marks, err := describe(ctx, r.cfg.Kafka.Topics.Redrives, end)
	if err != nil {
		return err
	}
	topicID := hex.EncodeToString(r.topicID[:])
	return r.scanner.Read(ctx, marks.Spans, func(record *kgo.Record) error {
		if record.Value == nil {
			return nil
		}
		var m mark
		if err := json.Unmarshal(record.Value, &m); err != nil {
			return fmt.Errorf("%s partition %d offset %d is no redrive mark: check kafka.topics.redrives", record.Topic, record.Partition, record.Offset)
		}
		if m.TopicID != topicID {
			return nil
		}
		return items.Add(r.sortKey(&m.Letter), &item{Letter: m.Letter, IsMark: true})
	})
}

func (r *reading) addLetter(ctx context.Context, items *spill.Sorter[item], record *kgo.Record) error {
	source, ok := scan.SourceOf(record)
	if !ok || !source.OfGroup(r.cfg.Kafka.Group) || source.Group == "" && r.cfg.Pipeline != nil {
		if !ok || !slices.Contains(r.kin, source.Group) {
			r.others++
		}
		return nil
	}
	it := &item{Letter: Letter{
		Partition: record.Partition, Offset: record.Offset, Time: record.Timestamp.UTC(), Pipeline: r.cfg.PipelineName(),
		RequestID: scan.Header(record, format.HeaderRequestID), Reason: scan.Header(record, format.HeaderReason),
		Message: scan.Header(record, format.HeaderMessage), Detail: scan.Header(record, format.HeaderDetail),
		SourceTopic: source.Topic, SourcePartition: source.Partition, SourceOffset: source.Offset,
		ToolsRan: scan.Header(record, format.HeaderToolsRan) == "true", ValueOmitted: source.ValueOmitted,
		Forgotten: scan.Header(record, format.HeaderForgotten) == "true",
	}}
	if r.cfg.Pipeline != nil {
		it.Letter.Redrives, _ = strconv.Atoi(scan.Header(record, format.HeaderRedrives))
	}
	if selected, err := r.selects(ctx, &it.Letter, record); !selected {
		return err
	}
	if r.forRedrive {
		it.Key, it.Value, it.Headers = record.Key, record.Value, record.Headers
	}
	return items.Add(r.sortKey(&it.Letter), it)
}

// sortKey is the same for a letter and its mark, which was added first and so comes first.
func (r *reading) sortKey(l *Letter) []byte {
	if r.forRedrive {
		return spill.Key(nil, l.SourceOffset, int64(l.Partition), l.Offset)
	}
	return spill.Key(nil, max(l.Time.UnixMilli(), 0), int64(l.Partition), l.Offset)
}
