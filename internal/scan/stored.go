package scan

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/chatprocessor/chat-processor/internal/codec"
	"github.com/chatprocessor/chat-processor/internal/record"
)

// MetaOf returns nil for a changelog record of another kind.
func MetaOf(r *kgo.Record) (*record.Meta, error) {
	if len(r.Key) != 1 || r.Key[0] != record.KindMeta || r.Value == nil {
		return nil, nil
	}
	if _, err := record.DecodeIdentity(r.Value); err != nil {
		return nil, at(r, err)
	}
	value, _, err := record.FirstPiece(r.Value)
	if err != nil {
		return nil, at(r, err)
	}
	meta, err := codec.Decode[record.Meta](value)
	return meta, at(r, err)
}

// LastMeta returns the newest Meta in a span of the changelog, or nil. Every
// transaction writes one, so it looks near the end first.
func (s *Scanner) LastMeta(ctx context.Context, span Span) (*record.Meta, error) {
	var meta *record.Meta
	for window := int64(256); meta == nil && span.Start < span.End; window *= 8 {
		tail := span
		tail.Start = max(span.Start, span.End-window)
		err := s.Read(ctx, []Span{tail}, func(r *kgo.Record) error {
			found, err := MetaOf(r)
			if found != nil {
				meta = found
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		span.End = tail.Start
	}
	return meta, nil
}

// Entries visits the history entries whose key is wanted.
func (s *Scanner) Entries(ctx context.Context, spans []Span, wanted func(key []byte) bool, visit func(partition int32, entry *record.Entry) error) error {
	var reader record.EntryReader
	partition := int32(-1)
	return s.Read(ctx, spans, func(r *kgo.Record) error {
		if !wanted(r.Key) {
			return nil
		}
		if r.Partition != partition {
			reader, partition = record.EntryReader{}, r.Partition
		}
		entry, err := reader.Add(r.Value)
		if entry == nil || err != nil {
			return at(r, err)
		}
		return visit(partition, entry)
	})
}

func at(r *kgo.Record, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s partition %d offset %d: %w", r.Topic, r.Partition, r.Offset, err)
}
