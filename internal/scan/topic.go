package scan

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// End says where a read stops.
type End int8

// The values are Kafka's isolation levels.
const (
	// Written takes in every record written so far, so a read waits for open transactions.
	Written End = iota
	// Stable stops before the first open transaction, so a read never waits.
	Stable
)

const (
	latestOffset   = -1
	earliestOffset = -2
	listAttempts   = 20
	listRetryWait  = 250 * time.Millisecond
)

// Topic is a topic's extent at one moment.
type Topic struct {
	Name string
	ID   [16]byte
	// Spans are by partition.
	Spans []Span
}

// Span is the offsets from Start up to, and without, End.
type Span struct {
	Topic      string
	Partition  int32
	Start, End int64
}

// ErrNoTopic is wrapped by the error for a topic that does not exist.
var ErrNoTopic = errors.New("does not exist")

// Topic asks the brokers for a topic's present extent, never a cached one.
func (s *Scanner) Topic(ctx context.Context, name string, end End) (*Topic, error) {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: &name}}
	resp, err := req.RequestWith(ctx, s.Client)
	if err == nil && len(resp.Topics) != 1 {
		err = errors.New("the broker's answer lacks the topic")
	}
	if err == nil {
		err = kerr.ErrorForCode(resp.Topics[0].ErrorCode)
	}
	if errors.Is(err, kerr.UnknownTopicOrPartition) {
		return nil, fmt.Errorf("topic %s %w: check kafka.group and kafka.topics, and that the group has run", name, ErrNoTopic)
	} else if err != nil {
		return nil, fmt.Errorf("describe topic %s: %w", name, err)
	}
	topic := &Topic{Name: name, ID: resp.Topics[0].TopicID, Spans: make([]Span, len(resp.Topics[0].Partitions))}
	starts, err := s.offsets(ctx, topic, earliestOffset, end)
	if err != nil {
		return nil, err
	}
	ends, err := s.offsets(ctx, topic, latestOffset, end)
	if err != nil {
		return nil, err
	}
	for i := range topic.Spans {
		topic.Spans[i] = Span{Topic: name, Partition: int32(i), Start: starts[i], End: ends[i]}
	}
	return topic, nil
}

// Optional is Topic, except that a missing topic has no partitions.
func (s *Scanner) Optional(ctx context.Context, name string, end End) (*Topic, error) {
	topic, err := s.Topic(ctx, name, end)
	if errors.Is(err, ErrNoTopic) {
		return &Topic{Name: name}, nil
	}
	return topic, err
}

// Since returns the topic's spans without their leading records from before a time.
func (s *Scanner) Since(ctx context.Context, topic *Topic, since time.Time) ([]Span, error) {
	if since.UnixMilli() <= 0 || len(topic.Spans) == 0 {
		return topic.Spans, nil
	}
	firsts, err := s.offsets(ctx, topic, since.UnixMilli(), Written)
	if err != nil {
		return nil, err
	}
	spans := make([]Span, len(topic.Spans))
	for i, span := range topic.Spans {
		if firsts[i] < 0 {
			firsts[i] = span.End
		}
		span.Start = min(max(span.Start, firsts[i]), span.End)
		spans[i] = span
	}
	return spans, nil
}

// offsets rides out a change of leader.
func (s *Scanner) offsets(ctx context.Context, topic *Topic, timestamp int64, end End) ([]int64, error) {
	for attempt := 1; ; attempt++ {
		offsets, err := s.listOffsets(ctx, topic, timestamp, end)
		if err == nil {
			return offsets, nil
		}
		if attempt == listAttempts || !kerr.IsRetriable(err) {
			return nil, fmt.Errorf("list the offsets of %s: %w", topic.Name, err)
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(listRetryWait):
		}
	}
}

func (s *Scanner) listOffsets(ctx context.Context, topic *Topic, timestamp int64, end End) ([]int64, error) {
	asked := kmsg.ListOffsetsRequestTopic{Topic: topic.Name}
	for i := range topic.Spans {
		partition := kmsg.NewListOffsetsRequestTopicPartition()
		partition.Partition, partition.Timestamp = int32(i), timestamp
		asked.Partitions = append(asked.Partitions, partition)
	}
	req := kmsg.NewPtrListOffsetsRequest()
	req.IsolationLevel, req.Topics = int8(end), []kmsg.ListOffsetsRequestTopic{asked}
	resp, err := req.RequestWith(ctx, s.Client)
	if err != nil {
		return nil, err
	}
	offsets, answered := make([]int64, len(topic.Spans)), 0
	for _, listed := range resp.Topics {
		for _, partition := range listed.Partitions {
			if err := kerr.ErrorForCode(partition.ErrorCode); err != nil {
				return nil, err
			}
			if partition.Partition >= 0 && int(partition.Partition) < len(offsets) {
				offsets[partition.Partition] = partition.Offset
				answered++
			}
		}
	}
	if answered < len(offsets) {
		return nil, kerr.LeaderNotAvailable
	}
	return offsets, nil
}
