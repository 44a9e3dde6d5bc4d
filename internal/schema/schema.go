// Package schema checks JSON against a JSON Schema. Schemas may come from
// requests and values from models, so it reads no file or URL, bounds its work,
// and words the same fault the same way every time.
package schema

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// The limits on a schema and on a value.
const (
	MaxSchemaBytes   = 256 << 10
	MaxSchemaObjects = 5000
	MaxValueBytes    = 4 << 20
	MaxDepth         = 128
	// MaxDigits bounds a number's length and its exponent, as numbers are compared exactly.
	MaxDigits = 1000

	// A value may cost this many steps. Nested references can ask for exponentially many.
	baseSteps    = 100_000
	stepsPerByte = 4
	maxSteps     = 2_000_000
)

const location = "schema:///root"

var errTooCostly = errors.New("checking it against the schema takes too many steps")

// Schema is a compiled schema. It is safe for concurrent use.
type Schema struct {
	mu       sync.Mutex
	compiled *jsonschema.Schema
	meter    *meter
}

// Compile reads a schema of draft 2020-12, or of the draft that its $schema names.
func Compile(text json.RawMessage) (*Schema, error) {
	document, objects, err := parse(text, MaxSchemaBytes)
	if err != nil {
		return nil, fmt.Errorf("the schema is %w", err)
	}
	if objects > MaxSchemaObjects {
		return nil, fmt.Errorf("the schema has more than %d objects", MaxSchemaObjects)
	}
	s := &Schema{meter: &meter{}}
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft2020)
	compiler.UseLoader(nil)
	compiler.AssertVocabs()
	compiler.RegisterVocabulary(&jsonschema.Vocabulary{
		URL: "schema:///meter",
		Compile: func(*jsonschema.CompilerContext, map[string]any) (jsonschema.SchemaExt, error) {
			return s.meter, nil
		},
	})
	err = guard(func() (err error) {
		if err = compiler.AddResource(location, document); err == nil {
			s.compiled, err = compiler.Compile(location)
		}
		return err
	})
	if err != nil {
		return nil, explainCompile(err)
	}
	return s, nil
}

// Validate says what is wrong with a JSON text, in words that may quote it.
func (s *Schema) Validate(text []byte) error {
	value, _, err := parse(text, MaxValueBytes)
	if err != nil {
		return fmt.Errorf("the value is %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.meter.left = min(baseSteps+stepsPerByte*len(text), maxSteps)
	err = guard(func() error { return s.compiled.Validate(value) })
	if invalid, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		return errors.New(describe(invalid))
	}
	return err
}

// meter is a keyword that every subschema has, so it sees every check.
type meter struct{ left int }

func (m *meter) Validate(_ *jsonschema.ValidatorContext, value any) {
	switch value := value.(type) {
	case map[string]any:
		m.left -= len(value)
	case []any:
		m.left -= len(value)
	case string:
		m.left -= len(value) / 16
	}
	if m.left--; m.left < 0 {
		panic(errTooCostly) // The library has no other way to stop.
	}
}

func guard(work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	return work()
}

// parse decodes JSON within the limits, and counts its objects.
func parse(text []byte, maxBytes int) (value any, objects int, err error) {
	switch {
	case len(text) > maxBytes:
		return nil, 0, fmt.Errorf("larger than %d KiB", maxBytes>>10)
	case !utf8.Valid(text):
		return nil, 0, errors.New("not valid UTF-8")
	}
	if value, err = jsonschema.UnmarshalJSON(bytes.NewReader(text)); err != nil {
		return nil, 0, fmt.Errorf("not JSON: %w", err)
	}
	var size shape
	size.measure(value, 0)
	switch {
	case size.depth > MaxDepth:
		return nil, 0, fmt.Errorf("nested deeper than %d", MaxDepth)
	case size.hugeNumber:
		return nil, 0, fmt.Errorf("out of range: a number has more than %d digits", MaxDigits)
	}
	return value, size.objects, nil
}

type shape struct {
	depth, objects int
	hugeNumber     bool
}

func (s *shape) measure(value any, depth int) {
	s.depth = max(s.depth, depth)
	switch value := value.(type) {
	case map[string]any:
		s.objects++
		for _, member := range value {
			s.measure(member, depth+1)
		}
	case []any:
		for _, item := range value {
			s.measure(item, depth+1)
		}
	case json.Number:
		s.hugeNumber = s.hugeNumber || isHuge(string(value))
	}
}

func isHuge(number string) bool {
	if at := strings.IndexAny(number, "eE"); at >= 0 {
		exponent, err := strconv.Atoi(number[at+1:])
		if err != nil || exponent > MaxDigits || exponent < -MaxDigits {
			return true
		}
	}
	return len(number) > MaxDigits
}
