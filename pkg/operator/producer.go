package operator

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/chatprocessor/chat-processor/internal/config"
	"github.com/chatprocessor/chat-processor/internal/kafka"
)

const (
	// transactionTimeout is how long a dead owner's open transaction can hold up the next owner.
	transactionTimeout = 10 * time.Second
	// concurrentBackoff waits for the previous transaction's markers, which take about a millisecond.
	concurrentBackoff = 2 * time.Millisecond
	// maxRecordBytes caps what a topic's own limit allows.
	maxRecordBytes = 32 << 20
)

// errAborted means that the transaction has certainly not committed, and that its producer is still good.
var errAborted = errors.New("transaction aborted")

// producer is a transactional producer that commits a group's offsets by hand.
// franz-go's own session would skip the fence when no offset is new.
type producer struct {
	client     *kgo.Client
	settings   config.Kafka
	id         string
	instanceID string
	// implicitAdds is the protocol of transaction.version 2, which has no AddOffsetsToTxn.
	implicitAdds bool
	// ends counts the EndTxn requests written for the last transaction.
	ends atomic.Int32
}

// OnBrokerWrite implements kgo.HookBrokerWrite.
func (p *producer) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if key == int16(kmsg.EndTxn) {
		p.ends.Add(1)
	}
}

// mayHaveStraggler reports that an EndTxn was sent again. The first may still
// arrive, and would end the next transaction of this producer epoch, unfenced
// and half written (KAFKA-17754). Only a new epoch shuts it out.
func (p *producer) mayHaveStraggler() bool { return p.ends.Swap(0) > 1 }

func newProducer(ctx context.Context, c *cluster, layout *kafka.Layout, instanceID string) (*producer, error) {
	p := &producer{settings: c.cfg.Kafka, id: c.cfg.Kafka.Group + "-" + instanceID, instanceID: instanceID}
	var err error
	if p.implicitAdds, err = hasTransactionVersion2(ctx, c.client); err != nil {
		return nil, err
	}
	// Raw requests bypass the client's own choice of protocol, so both are pinned to one.
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(int16(kmsg.TxnOffsetCommit), 5)
	if !p.implicitAdds {
		versions.SetMaxKeyVersion(int16(kmsg.TxnOffsetCommit), 4)
	}
	p.client, err = c.newClient(
		kgo.WithHooks(p), kgo.MaxVersions(versions), kgo.TransactionalID(p.id), kgo.TransactionTimeout(transactionTimeout),
		kgo.ConcurrentTransactionsBackoff(concurrentBackoff), kgo.RecordPartitioner(partitioner{c.cfg.Kafka.Topics}),
		// The loop bounds a transaction, and sends it whole.
		kgo.ManualFlushing(), kgo.MaxBufferedRecords(1<<30),
		kgo.ProducerBatchMaxBytesFn(func(topic string) int32 { return int32(maxBatchBytes(layout, topic)) }),
	)
	return p, err
}

func maxBatchBytes(layout *kafka.Layout, topic string) int {
	if limit, known := layout.MaxMessageBytes[topic]; known {
		return min(limit, maxRecordBytes)
	}
	return 1 << 20
}

func hasTransactionVersion2(ctx context.Context, client *kgo.Client) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	req := kmsg.NewPtrApiVersionsRequest()
	req.ClientSoftwareName, req.ClientSoftwareVersion = "chat-processor", "1"
	resp, err := req.RequestWith(ctx, client)
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil {
		return false, err
	}
	for _, feature := range resp.FinalizedFeatures {
		if feature.Name == "transaction.version" {
			return feature.MaxVersionLevel >= 2, nil
		}
	}
	return false, nil
}

// transact commits the shares. The offsets go after the records are written: a
// member that passes the fence has then written before any later owner's
// barrier, so that owner's restore waits for this transaction's outcome.
func (p *producer) transact(ctx context.Context, fence generation, shares []*share) error {
	if fence.member == "" || fence.number < 0 {
		return fmt.Errorf("%w: not in the group", errAborted) // The broker would accept this unfenced.
	}
	ctx, cancel := context.WithTimeout(ctx, transactionTimeout+requestTimeout)
	defer cancel()
	// BeginTransaction would wait for this without a deadline.
	if _, _, err := p.client.ProducerID(ctx); err != nil {
		return fmt.Errorf("start a producer: %w", err)
	}
	if err := p.client.BeginTransaction(); err != nil {
		return fmt.Errorf("begin a transaction: %w", err)
	}
	err := p.produce(ctx, shares)
	if err == nil {
		err = p.commitOffsets(ctx, fence, shares)
	}
	if err != nil {
		return p.abort(ctx, err)
	}
	if err := p.client.EndTransaction(ctx, kgo.TryCommit); err != nil {
		return fmt.Errorf("end a transaction: %w", err)
	}
	for _, share := range shares {
		share.committed = true
	}
	return nil
}

// abort frees readers from waiting for the transaction to time out.
func (p *producer) abort(ctx context.Context, cause error) error {
	if p.client.AbortBufferedRecords(ctx) == nil && p.client.EndTransaction(ctx, kgo.TryAbort) == nil && isRebalance(cause) {
		return fmt.Errorf("%w: %w", errAborted, cause)
	}
	return cause
}

func (p *producer) produce(ctx context.Context, shares []*share) error {
	var failure atomic.Pointer[error]
	check := func(r *kgo.Record, err error) {
		if err == nil && r.Offset < 0 {
			err = errors.New("the broker named no offset")
		}
		if err != nil {
			wrapped := fmt.Errorf("write to %s: %w", r.Topic, err)
			failure.CompareAndSwap(nil, &wrapped)
		}
	}
	written := make([][]kgo.Record, len(shares))
	for i, share := range shares {
		// The client writes to its records, so each attempt has copies.
		records := make([]kgo.Record, 0, len(share.changes)+len(share.outputs))
		for _, change := range share.changes {
			records = append(records, kgo.Record{
				Topic: p.settings.Topics.Changelog, Partition: share.lease.partition, Key: []byte(change.Key), Value: change.Value,
			})
		}
		written[i] = append(records, share.outputs...)
		for j := range written[i] {
			p.client.Produce(ctx, &written[i][j], check)
		}
	}
	if err := p.client.Flush(ctx); err != nil {
		return fmt.Errorf("write a transaction's records: %w", err)
	}
	if err := failure.Load(); err != nil {
		return *err
	}
	for i, share := range shares {
		share.firstChange, share.behindChanges = written[i][0].Offset, written[i][len(share.changes)-1].Offset+1
	}
	return nil
}

func (p *producer) commitOffsets(ctx context.Context, fence generation, shares []*share) error {
	id, epoch, err := p.client.ProducerID(ctx)
	if err != nil {
		return err
	}
	if !p.implicitAdds {
		add := kmsg.NewPtrAddOffsetsToTxnRequest()
		add.TransactionalID, add.ProducerID, add.ProducerEpoch, add.Group = p.id, id, epoch, p.settings.Group
		if err := retryBusy(ctx, func() error {
			resp, err := add.RequestWith(ctx, p.client)
			if err != nil {
				return err
			}
			return kerr.ErrorForCode(resp.ErrorCode)
		}); err != nil {
			return fmt.Errorf("add offsets to a transaction: %w", err)
		}
	}
	req := kmsg.NewPtrTxnOffsetCommitRequest()
	req.TransactionalID, req.ProducerID, req.ProducerEpoch, req.Group = p.id, id, epoch, p.settings.Group
	req.MemberID, req.Generation, req.InstanceID = fence.member, fence.number, &p.instanceID
	req.Topics = offsetTopics(shares)
	if err := retryBusy(ctx, func() error {
		resp, err := req.RequestWith(ctx, p.client)
		if err != nil {
			return err
		}
		for _, topic := range resp.Topics {
			for _, partition := range topic.Partitions {
				if err := kerr.ErrorForCode(partition.ErrorCode); err != nil {
					return err
				}
			}
		}
		return nil
	}); err != nil {
		return fmt.Errorf("commit offsets: %w", err)
	}
	return nil
}

func offsetTopics(shares []*share) []kmsg.TxnOffsetCommitRequestTopic {
	byTopic := map[string][]kmsg.TxnOffsetCommitRequestTopicPartition{}
	for _, share := range shares {
		for _, commit := range share.offsets {
			byTopic[commit.topic] = append(byTopic[commit.topic], kmsg.TxnOffsetCommitRequestTopicPartition{
				Partition: share.lease.partition, Offset: commit.offset, LeaderEpoch: -1, Metadata: &commit.metadata,
			})
		}
	}
	topics := make([]kmsg.TxnOffsetCommitRequestTopic, 0, len(byTopic))
	for topic, partitions := range byTopic {
		topics = append(topics, kmsg.TxnOffsetCommitRequestTopic{Topic: topic, Partitions: partitions})
	}
	return topics
}

// retryBusy repeats a request while its coordinator is busy or moving.
func retryBusy(ctx context.Context, request func() error) error {
	for wait := concurrentBackoff; ; wait = min(2*wait, 250*time.Millisecond) {
		err := request()
		busy := errors.Is(err, kerr.ConcurrentTransactions) || kerr.IsRetriable(err) && !errors.Is(err, kerr.UnknownTopicOrPartition)
		if !busy || !sleep(ctx, wait) {
			return err
		}
	}
}

// partitioner keeps the processor's own topics aligned with the requests topic,
// and hashes the keys of the others as Java's client does.
type partitioner struct{ topics config.Topics }

func (p partitioner) ForTopic(topic string) kgo.TopicPartitioner {
	if topic == p.topics.Changelog || topic == p.topics.History || topic == p.topics.ToolResponses {
		return kgo.ManualPartitioner().ForTopic(topic)
	}
	return kgo.StickyKeyPartitioner(nil).ForTopic(topic)
}
