package kafka

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/chatprocessor/chat-processor/internal/config"
)

const (
	cleanupPolicy      = "cleanup.policy"
	maxMessageBytes    = "max.message.bytes"
	tombstoneRetention = "delete.retention.ms"

	kafkaMaxMessageBytes    = 1048588
	kafkaTombstoneRetention = 24 * time.Hour
)

// topic is what the processor needs of one topic and, once surveyed, what the brokers say of it.
type topic struct {
	// key is the topic's name under kafka.topics.
	key, name   string
	read, write bool
	compacted   bool
	// paired means that partition N belongs to partition N of the requests topic.
	paired bool
	// optional means that the operator runs without it.
	optional  bool
	retention time.Duration

	// err says why the topic cannot be seen, and settingsErr why its settings cannot.
	err, settingsErr error
	id               [16]byte
	partitions       int32
	// operations is a bit set of the ACL operations that this client has.
	operations int32
	settings   map[string]string
}

// neededTopics starts with the requests topic.
func neededTopics(cfg *config.Config, workers bool) []*topic {
	names := cfg.Kafka.Topics
	topics := []*topic{
		{key: "requests", name: names.Requests, read: true},
		{key: "responses", name: names.Responses, write: true},
		{key: "events", name: names.Events, write: true},
		{key: "dead_letters", name: names.DeadLetters, write: true},
		{key: "changelog", name: names.Changelog, read: true, write: true, compacted: true, paired: true},
		{key: "history", name: names.History, write: true, paired: true, retention: cfg.State.Retention},
	}
	if workers {
		topics = append(topics,
			&topic{key: "tool_requests", name: names.ToolRequests, write: true},
			&topic{key: "tool_responses", name: names.ToolResponses, read: true, write: true, paired: true})
	}
	if names.Redrives != "" {
		topics = append(topics, &topic{key: "redrives", name: names.Redrives, compacted: true, optional: true})
	}
	return topics
}

func (t *topic) missing() bool { return errors.Is(t.err, kerr.UnknownTopicOrPartition) }
func (t *topic) hidden() bool  { return errors.Is(t.err, kerr.TopicAuthorizationFailed) }

func (t *topic) number(setting string, otherwise int64) int64 {
	value, err := strconv.ParseInt(t.settings[setting], 10, 64)
	if err != nil {
		return otherwise
	}
	return value
}

// survey asks the brokers about the topics. It makes its own metadata request,
// because kadm may answer from the client's cache.
func survey(ctx context.Context, cl *kgo.Client, topics []*topic) error {
	req := kmsg.NewPtrMetadataRequest()
	req.IncludeTopicAuthorizedOperations = true
	for _, t := range topics {
		t.err, t.settingsErr, t.settings = kerr.LeaderNotAvailable, nil, nil
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &t.name})
	}
	resp, err := req.RequestWith(ctx, cl)
	if err != nil {
		return fmt.Errorf("look up the topics: %w", err)
	}
	// The settings of a hidden topic are asked for too: that ACL is granted apart.
	var present []*topic
	for _, t := range topics {
		for _, found := range resp.Topics {
			if found.Topic != nil && *found.Topic == t.name {
				t.err, t.id, t.operations = kerr.ErrorForCode(found.ErrorCode), found.TopicID, found.AuthorizedOperations
				t.partitions = int32(len(found.Partitions))
			}
		}
		if t.err == nil && t.partitions == 0 {
			t.err = kerr.LeaderNotAvailable
		}
		if t.err == nil || t.hidden() {
			present = append(present, t)
		}
	}
	return readSettings(ctx, cl, present)
}

func readSettings(ctx context.Context, cl *kgo.Client, topics []*topic) error {
	if len(topics) == 0 {
		return nil
	}
	req := kmsg.NewPtrDescribeConfigsRequest()
	for _, t := range topics {
		t.settingsErr = kerr.UnknownTopicOrPartition
		req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeTopic,
			ResourceName: t.name,
			ConfigNames:  []string{cleanupPolicy, maxMessageBytes, tombstoneRetention},
		})
	}
	resp, err := req.RequestWith(ctx, cl)
	if err != nil {
		return fmt.Errorf("read the topics' settings: %w", err)
	}
	for _, t := range topics {
		for _, found := range resp.Resources {
			if found.ResourceName != t.name {
				continue
			}
			t.settingsErr, t.settings = kerr.ErrorForCode(found.ErrorCode), map[string]string{}
			for _, setting := range found.Configs {
				if setting.Value != nil {
					t.settings[setting.Name] = *setting.Value
				}
			}
		}
	}
	return nil
}

// create makes the topic with the brokers' default replication. Another instance may be first.
func (t *topic) create(ctx context.Context, cl *kgo.Client, partitions int32, messageBytes int64) error {
	settings := map[string]*string{cleanupPolicy: new("delete")}
	if t.compacted {
		settings[cleanupPolicy] = new("compact")
	}
	if t.retention > 0 {
		settings["retention.ms"] = new(strconv.FormatInt(max(1, t.retention.Milliseconds()), 10))
	}
	if messageBytes > kafkaMaxMessageBytes {
		settings[maxMessageBytes] = new(strconv.FormatInt(messageBytes, 10))
	}
	created, err := kadm.NewClient(cl).CreateTopic(ctx, partitions, -1, settings, t.name)
	switch {
	case err == nil || errors.Is(err, kerr.TopicAlreadyExists):
		return nil
	case errors.Is(err, kerr.TopicAuthorizationFailed), errors.Is(err, kerr.ClusterAuthorizationFailed):
		return Refuse("missing ACL: Create on topic %q; grant it, or create the topic with %s", t.name, t.recipe(partitions))
	case errors.Is(err, kerr.PolicyViolation), errors.Is(err, kerr.InvalidConfig), errors.Is(err, kerr.InvalidTopicException),
		errors.Is(err, kerr.InvalidPartitions), errors.Is(err, kerr.InvalidRequest):
		return Refuse("the cluster refused to create topic %q (%v %s); create it with %s", t.name, err, created.ErrMessage, t.recipe(partitions))
	}
	return fmt.Errorf("create topic %q: %w %s", t.name, err, created.ErrMessage)
}

// recipe says how to create the topic by hand.
func (t *topic) recipe(partitions int32) string {
	policy := "cleanup.policy=delete"
	if t.compacted {
		policy = "cleanup.policy=compact"
	}
	switch {
	case !t.paired:
		return policy
	case partitions == 0:
		return policy + " and as many partitions as the requests topic"
	}
	return fmt.Sprintf("%s and %d partitions", policy, partitions)
}

func layoutOf(topics []*topic) *Layout {
	layout := &Layout{
		Partitions:         topics[0].partitions,
		TopicIDs:           map[string][16]byte{},
		MaxMessageBytes:    map[string]int{},
		TombstoneRetention: kafkaTombstoneRetention,
	}
	for _, t := range topics {
		if t.err != nil {
			continue
		}
		layout.TopicIDs[t.name] = t.id
		layout.MaxMessageBytes[t.name] = int(t.number(maxMessageBytes, kafkaMaxMessageBytes))
		if t.key == "changelog" {
			// Kafka allows values that overflow a Duration.
			const century = 100 * 365 * 24 * time.Hour
			millis := t.number(tombstoneRetention, kafkaTombstoneRetention.Milliseconds())
			layout.TombstoneRetention = time.Duration(min(millis, century.Milliseconds())) * time.Millisecond
		}
	}
	return layout
}
