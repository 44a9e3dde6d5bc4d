package schema

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

const (
	maxFaults     = 5
	maxFaultBytes = 300
)

func explainCompile(err error) error {
	if remote, ok := errors.AsType[*jsonschema.LoadURLError](err); ok {
		return fmt.Errorf("the schema refers to %q: a $ref must point inside the schema, and $schema must name a standard draft", shorten(remote.URL))
	}
	if meta, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		if invalid, ok := errors.AsType[*jsonschema.ValidationError](meta.Err); ok {
			return fmt.Errorf("not a valid JSON Schema: %s", describe(invalid))
		}
	}
	return fmt.Errorf("not a valid JSON Schema: %s", shorten(strings.ReplaceAll(err.Error(), location, "")))
}

// describe sorts the faults, because the library finds them in map order.
func describe(root *jsonschema.ValidationError) string {
	faults := collect(nil, root, message.NewPrinter(language.English))
	slices.Sort(faults)
	faults = slices.Compact(faults)
	if len(faults) > maxFaults {
		faults = append(faults[:maxFaults], fmt.Sprintf("and %d more", len(faults)-maxFaults))
	}
	return strings.Join(faults, "; ")
}

func collect(faults []string, fault *jsonschema.ValidationError, printer *message.Printer) []string {
	switch detail := fault.ErrorKind.(type) {
	case *kind.PropertyNames:
		// The library reuses the memory of this fault's location, so it cannot be trusted.
		return append(faults, shorten(detail.LocalizedString(printer)))
	case *kind.AdditionalProperties:
		slices.Sort(detail.Properties)
	}
	if len(fault.Causes) == 0 {
		return append(faults, shorten("at /"+strings.Join(fault.InstanceLocation, "/")+": "+fault.ErrorKind.LocalizedString(printer)))
	}
	for _, cause := range fault.Causes {
		faults = collect(faults, cause, printer)
	}
	return faults
}

func shorten(text string) string {
	if len(text) <= maxFaultBytes {
		return text
	}
	return strings.ToValidUTF8(text[:maxFaultBytes], "") + "…"
}
