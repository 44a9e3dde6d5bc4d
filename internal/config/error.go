package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// maxProblems bounds the report on a file that is no configuration at all.
const maxProblems = 100

const commandLine = "command line"

// Error lists what is wrong with a configuration. It never holds a secret.
type Error struct {
	// Problems are in the order of their lines.
	Problems []Problem
	cause    error
}

// Problem is one mistake, with its fix.
type Problem struct {
	// Source is the file's name, a variable's name or "command line".
	Source string
	// Line is 0 when the problem is on no line of the file.
	Line int
	// Key is a path such as chat_model_setups[0].connection.
	Key     string
	Message string
}

func (p Problem) String() string {
	where := p.Source
	if p.Line > 0 {
		where = fmt.Sprintf("%s:%d", where, p.Line)
	}
	if p.Key != "" {
		where += ": " + p.Key
	}
	return where + ": " + p.Message
}

func (e *Error) Error() string {
	if len(e.Problems) == 1 {
		return e.Problems[0].String()
	}
	count := fmt.Sprint(len(e.Problems))
	if len(e.Problems) == maxProblems {
		count = "at least " + count
	}
	lines := []string{"the configuration has " + count + " problems:"}
	for _, problem := range e.Problems {
		lines = append(lines, "  "+problem.String())
	}
	return strings.Join(lines, "\n")
}

// Unwrap returns why the file could not be read, if that is the problem.
func (e *Error) Unwrap() error { return e.cause }

func (l *loader) report(problem Problem) {
	// An anchor's mistake is reported once, however often the anchor is used.
	same := problem
	if _, key, found := strings.Cut(problem.Key, "]"); found {
		same.Key = key
	}
	if !l.full() && !l.reported[same] {
		l.reported[same] = true
		l.problems = append(l.problems, problem)
	}
}

func (l *loader) reportLine(line int, key, message string) {
	l.report(Problem{Source: l.file, Line: line, Key: key, Message: message})
}

func (l *loader) full() bool { return len(l.problems) >= maxProblems }

func (l *loader) failure() *Error {
	slices.SortStableFunc(l.problems, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	return &Error{Problems: l.problems}
}
