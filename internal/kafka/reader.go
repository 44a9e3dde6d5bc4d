package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	readerFetchBytes = 2 << 20
	readerMaxWait    = 100 * time.Millisecond
	readerAttempts   = 20
	readerRetryWait  = 250 * time.Millisecond
)

// Reader reads the committed records of one partition and always knows its exact
// position. A consumer cannot tell that: markers, aborted records and compaction
// leave offsets that deliver nothing, so it cannot know when it has reached an end.
type Reader struct {
	// Position is the next offset to read.
	Position int64
	// LogStart, StableEnd and HighWatermark are as of the last Fetch.
	LogStart, StableEnd, HighWatermark int64

	client       *kgo.Client
	decompressor kgo.Decompressor
	topic        string
	topicID      [16]byte
	partition    int32
	leader       *kgo.Broker
}

// NewReader starts at the offset from. Any client will do, and it can be shared.
func NewReader(client *kgo.Client, topic string, partition int32, from int64) *Reader {
	return &Reader{Position: from, client: client, decompressor: kgo.DefaultDecompressor(), topic: topic, partition: partition}
}

// Fetch returns the next records, which may be none. It rides out a change of
// leader, and fails with kerr.OffsetOutOfRange when Position is not in the log.
func (r *Reader) Fetch(ctx context.Context) ([]*kgo.Record, error) {
	for attempt := 1; ; attempt++ {
		records, err := r.fetch(ctx)
		if err == nil {
			return records, nil
		}
		r.leader = nil
		var refused *kerr.Error
		if attempt == readerAttempts || (errors.As(err, &refused) && !refused.Retriable) {
			return nil, fmt.Errorf("read %s partition %d at offset %d: %w", r.topic, r.partition, r.Position, err)
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(readerRetryWait):
		}
	}
}

func (r *Reader) fetch(ctx context.Context) ([]*kgo.Record, error) {
	if r.leader == nil {
		if err := r.findLeader(ctx); err != nil {
			return nil, err
		}
	}
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.Partition, partition.FetchOffset, partition.PartitionMaxBytes = r.partition, r.Position, readerFetchBytes
	req := kmsg.NewPtrFetchRequest()
	req.IsolationLevel, req.MaxBytes, req.SessionEpoch = 1, readerFetchBytes, -1
	// Requests on a connection are answered in order, so wait only when there was nothing to read.
	if r.HighWatermark > 0 && r.Position >= r.StableEnd {
		req.MinBytes, req.MaxWaitMillis = 1, int32(readerMaxWait.Milliseconds())
	}
	req.Topics = []kmsg.FetchRequestTopic{{Topic: r.topic, TopicID: r.topicID, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	resp, err := req.RequestWith(ctx, r.leader)
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil {
		return nil, err
	}
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return nil, errors.New("the broker's answer lacks the partition")
	}
	fetched, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{
		Offset: r.Position, IsolationLevel: kgo.ReadCommitted(), Topic: r.topic, Partition: r.partition,
	}, &resp.Topics[0].Partitions[0], r.decompressor, nil)
	if fetched.Err != nil {
		return nil, fetched.Err
	}
	r.Position = max(r.Position, next)
	r.LogStart, r.StableEnd, r.HighWatermark = fetched.LogStartOffset, fetched.LastStableOffset, fetched.HighWatermark
	return fetched.Records, nil
}

func (r *Reader) findLeader(ctx context.Context) error {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: &r.topic}}
	resp, err := req.RequestWith(ctx, r.client)
	if err != nil {
		return err
	}
	for _, topic := range resp.Topics {
		if err := kerr.ErrorForCode(topic.ErrorCode); err != nil {
			return err
		}
		if r.topicID != [16]byte{} && r.topicID != topic.TopicID {
			return errors.New("the topic was recreated during the read")
		}
		r.topicID = topic.TopicID
		for _, partition := range topic.Partitions {
			if partition.Partition == r.partition && partition.Leader >= 0 {
				r.leader = r.client.Broker(int(partition.Leader))
				return nil
			}
		}
	}
	return kerr.LeaderNotAvailable
}
