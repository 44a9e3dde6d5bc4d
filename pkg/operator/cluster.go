package operator

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/chatprocessor/chat-processor/internal/config"
	"github.com/chatprocessor/chat-processor/internal/kafka"
)

const (
	// requestTimeout bounds one look-up on the brokers.
	requestTimeout = 15 * time.Second
	// goodbyeTimeout bounds each courtesy of a stop, such as leaving the group.
	goodbyeTimeout = 5 * time.Second
	layoutInterval = 30 * time.Second
)

// cluster makes the operator's clients, and looks things up with a plain one.
type cluster struct {
	cfg     *config.Config
	options []kgo.Opt
	client  *kgo.Client
	admin   *kadm.Client
	log     *slog.Logger
}

func newCluster(cfg *config.Config, hook kgo.Hook, log *slog.Logger) (*cluster, error) {
	options, err := kafka.ClientOptions(cfg.Kafka)
	if err != nil {
		return nil, err
	}
	c := &cluster{cfg: cfg, log: log, options: append(options, kgo.WithHooks(hook), kgo.MetadataMinAge(100*time.Millisecond))}
	if c.client, err = c.newClient(); err != nil {
		return nil, err
	}
	c.admin = kadm.NewClient(c.client)
	return c, nil
}

func (c *cluster) newClient(options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(slices.Concat(c.options, options)...)
}

// refusal returns the explained error if waiting cannot cure err, and else nil.
func (c *cluster) refusal(err error) error {
	err = kafka.Explain(c.cfg.Kafka, err)
	if _, refused := errors.AsType[*kafka.Refusal](err); refused {
		return err
	}
	return nil
}

// prepare waits for the brokers. It returns nil and nil when ctx ends first.
func (c *cluster) prepare(ctx context.Context) (*kafka.Layout, error) {
	for wait := (backoff{}); ; {
		layout, err := c.tryPrepare(ctx)
		if err == nil {
			return layout, nil
		}
		if refusal := c.refusal(err); refusal != nil || ctx.Err() != nil {
			return nil, refusal
		}
		c.log.Warn("waiting for Kafka", "cause", kafka.Explain(c.cfg.Kafka, err))
		wait.sleep(ctx)
	}
}

func (c *cluster) tryPrepare(ctx context.Context) (*kafka.Layout, error) {
	if err := kafka.Ping(ctx, c.client, c.cfg.Kafka); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 4*requestTimeout)
	defer cancel()
	layout, err := kafka.Prepare(ctx, c.client, c.cfg)
	if c.refusal(err) != nil {
		if outgrown, _ := c.outgrownLayout(ctx); outgrown != nil { // Any other outcome leaves the refusal standing.
			return outgrown, nil
		}
	}
	return layout, err
}

// recheck reads the layout again, and refuses to go on under topics that are no longer the same.
func (c *cluster) recheck(ctx context.Context, known *kafka.Layout) (*kafka.Layout, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	layout, err := kafka.Describe(ctx, c.client, c.cfg)
	if err != nil {
		// A broker that is starting may not know a topic yet, so this is no refusal.
		return nil, fmt.Errorf("describe the topics: %s", err.Error())
	}
	for topic, id := range known.TopicIDs {
		now, exists := layout.TopicIDs[topic]
		if !exists {
			return nil, fmt.Errorf("topic %s is missing", topic)
		}
		if now != id {
			return nil, errRecreated(topic)
		}
	}
	layout.Partitions, layout.Outgrown = known.Partitions, layout.Partitions > known.Partitions
	return layout, nil
}

// bounds are the first offset and the high watermark of a partition.
type bounds struct{ start, end int64 }

func (c *cluster) bounds(ctx context.Context, topic string) (map[int32]bounds, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	starts, err := c.admin.ListStartOffsets(ctx, topic)
	if err = errors.Join(err, starts.Error()); err != nil {
		return nil, fmt.Errorf("list the offsets of %s: %w", topic, err)
	}
	ends, err := c.admin.ListEndOffsets(ctx, topic)
	if err = errors.Join(err, ends.Error()); err != nil {
		return nil, fmt.Errorf("list the offsets of %s: %w", topic, err)
	}
	all := map[int32]bounds{}
	for partition, end := range ends[topic] {
		all[partition] = bounds{start: starts[topic][partition].Offset, end: end.Offset}
	}
	return all, nil
}

func (c *cluster) partitionBounds(ctx context.Context, topic string, partition int32) (bounds, error) {
	all, err := c.bounds(ctx, topic)
	found, ok := all[partition]
	if err == nil && !ok {
		err = fmt.Errorf("the brokers do not know partition %d of %s yet", partition, topic)
	}
	return found, err
}

// committed returns a group's offsets, leaving out partitions that have none.
func (c *cluster) committed(ctx context.Context, group string) (kadm.Offsets, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	fetched, err := c.admin.FetchOffsets(ctx, group)
	if errors.Is(err, kerr.GroupIDNotFound) {
		return nil, nil
	}
	if err = errors.Join(err, fetched.Error()); err != nil {
		return nil, fmt.Errorf("fetch the offsets of group %s: %w", group, err)
	}
	offsets := fetched.Offsets()
	offsets.DeleteFunc(func(offset kadm.Offset) bool { return offset.At < 0 })
	return offsets, nil
}

// backoff paces the retries of work on the brokers.
type backoff struct{ wait time.Duration }

// sleep reports false when ctx has ended.
func (b *backoff) sleep(ctx context.Context) bool {
	b.wait = min(max(2*b.wait, 50*time.Millisecond), 5*time.Second)
	return sleep(ctx, b.wait)
}

func sleep(ctx context.Context, wait time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(wait):
		return true
	}
}

// send reports false when ctx ends before anyone receives.
func send[T any](ctx context.Context, to chan<- T, value T) bool {
	select {
	case to <- value:
		return true
	case <-ctx.Done():
		return false
	}
}
