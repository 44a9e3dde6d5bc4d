package rest

import (
	"cmp"
	"context"
	"errors"
	"io"
	"iter"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"time"

	"github.com/tidwall/gjson"

	"github.com/chatprocessor/chat-processor/internal/llm/batch"
	"github.com/chatprocessor/chat-processor/internal/llm/wire"
)

const (
	anthropicJobs = "/v1/messages/batches"
	// A job is another's once so many lines of its results are, and they are read so often if they have fewer.
	linesToTell, readsToTell = 16, 3
	// resultsLate is how long after a job's end its results may yet turn up.
	resultsLate = 10 * time.Minute
)

// namesLine is how a refusal of the whole request begins, if it is about one line.
var namesLine = regexp.MustCompile(`^requests\.(\d+)\b`)

// anthropic sends the lines in the request that makes the job, which carries no name of ours.
type anthropic struct{ common }

// Anthropic is the Message Batches API. Root is the server's.
func Anthropic(p Provider) batch.API {
	return &anthropic{common{Provider: p, limits: batch.Limits{Lines: 100_000, Bytes: 256e6}, idMember: "custom_id", outcome: anthropicOutcome}}
}

type anthropicJob struct {
	ID        string    `json:"id"`
	Status    string    `json:"processing_status"`
	CreatedAt time.Time `json:"created_at"`
	EndedAt   time.Time `json:"ended_at"`
	Counts    struct {
		Processing int `json:"processing"`
		Succeeded  int `json:"succeeded"`
		Errored    int `json:"errored"`
		Canceled   int `json:"canceled"`
		Expired    int `json:"expired"`
	} `json:"request_counts"`
}

func (j anthropicJob) created() time.Time { return j.CreatedAt }
func (j anthropicJob) ended() bool        { return j.Status == "ended" }

func (j anthropicJob) lines() int {
	return j.Counts.Processing + j.Counts.Succeeded + j.Counts.Errored + j.Counts.Canceled + j.Counts.Expired
}

func (a *anthropic) Create(ctx context.Context, intent batch.Intent, lines batch.Lines) (string, error) {
	var numbers []int64
	x := &exchange{method: http.MethodPost, path: anthropicJobs, header: http.Header{"Content-Type": {"application/json"}}}
	x.write = func(w io.Writer) error {
		numbers = nil
		if _, err := io.WriteString(w, `{"requests":[`); err != nil {
			return err
		}
		around := envelope{beforeBody: `"params":`, afterBody: "}", between: ","}
		if err := a.writeLines(w, intent, lines, around, func(number int64) { numbers = append(numbers, number) }); err != nil {
			return err
		}
		_, err := io.WriteString(w, "]}")
		return err
	}
	return create(ctx, intent, func(ctx context.Context) (string, error) {
		var job anthropicJob
		if err := a.call(ctx, x, &job); err != nil || checkID(job.ID) != nil {
			return "", blame(notCreated(x, cmp.Or(err, checkID(job.ID)), true), numbers)
		}
		return job.ID, nil
	})
}

// blame adds the culprit that a rejection names by its place among numbers.
func blame(err error, numbers []int64) error {
	if e, ok := errors.AsType[*batch.Error](err); ok && e.Kind == batch.Rejected {
		if match := namesLine.FindStringSubmatch(e.Failure.Detail); match != nil {
			if place, err := strconv.Atoi(match[1]); err == nil && place < len(numbers) {
				e.Culprits = []batch.Culprit{{Number: numbers[place], Failure: e.Failure}}
			}
		}
	}
	return err
}

// Find narrows the jobs down by their time and size. Only the ids in a job's results prove whose it is.
//
// One whose results are missing or empty in any read may be the intent's too, so the intent is not absent. If that is still so after
// resultsLate, and no other is the intent's, that one is taken: reading it finds nothing, whoever made it,
// and the lines go into a new job like any that are lost.
// Another intent may have taken this one's job in that way, so taken counts only for jobs that still run.
func (a *anthropic) Find(ctx context.Context, intent batch.Intent, taken func(string) bool) (string, batch.Presence, error) {
	var blank string
	id, presence, err := find(ctx, intent, func(ctx context.Context) (id string, undecided bool, err error) {
		pages := pagesAfter(ctx, &a.common, anthropicJobs, url.Values{"limit": {"1000"}}, "after_id", func(j anthropicJob) string { return j.ID })
		err = walk(intent, pages, func(job anthropicJob, w window) (bool, error) {
			otherSize := intent.Lines != 0 && job.lines() != 0 && job.lines() != intent.Lines
			if otherSize || w.excludes(job.CreatedAt) {
				return false, nil
			}
			if !job.ended() {
				undecided = undecided || taken == nil || !taken(job.ID)
				return false, nil
			}
			ours, others, err := a.holds(ctx, job.ID, intent)
			switch {
			case ours:
				id = job.ID
			case others > 0:
			case time.Since(job.EndedAt) < resultsLate:
				undecided = true
			default:
				blank = job.ID
			}
			return ours, err
		})
		return id, undecided, err
	})
	if presence == batch.Absent && blank != "" {
		return blank, batch.Found, nil
	}
	return id, presence, err
}

// holds reports whether an ended job's results are the intent's, and counts the lines that are another's.
// A damaged download may have a stray line in the place of the intent's, so a few count only if every read has them.
func (a *anthropic) holds(ctx context.Context, id string, intent batch.Intent) (ours bool, others int, _ error) {
	if err := checkID(id); err != nil {
		return false, 0, err
	}
	others = linesToTell
	for range readsToTell {
		seen := 0
		for l, err := range a.lines(ctx, get(anthropicJobs+"/"+id+"/results", nil)) {
			if missing(err) {
				return false, 0, nil
			} else if err != nil {
				return false, 0, err
			}
			if _, ours := numberAnywhere(intent, l.text); ours {
				return true, 0, nil
			}
			if gjson.ValidBytes(l.text) && gjson.GetBytes(l.text, a.idMember).Exists() {
				seen++
			}
			if seen == linesToTell {
				return false, seen, nil
			}
		}
		others = min(others, seen)
	}
	return false, others, nil
}

func (a *anthropic) Poll(ctx context.Context, _ batch.Intent, id string) (batch.Status, error) {
	var job anthropicJob
	if err := a.call(ctx, get(anthropicJobs+"/"+id, nil), &job); err != nil {
		return batch.Status{}, orGone(err)
	}
	return batch.Status{Ended: job.ended(), Finished: job.Counts.Succeeded + job.Counts.Errored}, checkID(job.ID)
}

func (a *anthropic) Cancel(ctx context.Context, id string) error {
	return cancelled(ctx, a, id, a.call(ctx, &exchange{method: http.MethodPost, path: anthropicJobs + "/" + id + "/cancel"}, nil))
}

// Results has no use for the job's results_url, which names Anthropic's own host even behind a gateway.
func (a *anthropic) Results(ctx context.Context, intent batch.Intent, id string) iter.Seq2[batch.Result, error] {
	return a.results(ctx, intent, func() ([]*exchange, error) {
		status, err := a.Poll(ctx, intent, id)
		if err == nil && !status.Ended {
			return nil, notEnded()
		}
		return []*exchange{get(anthropicJobs+"/"+id+"/results", nil)}, err
	})
}

func anthropicOutcome(line gjson.Result) outcome {
	switch result := line.Get("result"); result.Get("type").Str {
	case "succeeded":
		return outcome{Kept: wire.Kept{Status: http.StatusOK, Body: result.Get("message").Raw}}
	case "errored":
		problem := result.Get("error")
		return outcome{Kept: wire.Kept{Status: anthropicStatus(cmp.Or(problem.Get("error.type").Str, problem.Get("type").Str)), Body: problem.Raw}}
	case "canceled", "expired":
		return outcome{unfinished: true}
	}
	return outcome{}
}

// anthropicStatus is the one with which a direct call gets that type of error.
func anthropicStatus(errorType string) int {
	const overloaded = 529
	return cmp.Or(map[string]int{
		"invalid_request_error": http.StatusBadRequest,
		"authentication_error":  http.StatusUnauthorized,
		"billing_error":         http.StatusPaymentRequired,
		"permission_error":      http.StatusForbidden,
		"not_found_error":       http.StatusNotFound,
		"request_too_large":     http.StatusRequestEntityTooLarge,
		"rate_limit_error":      http.StatusTooManyRequests,
		"timeout_error":         http.StatusGatewayTimeout,
		"overloaded_error":      overloaded,
	}[errorType], http.StatusInternalServerError)
}

// Clean has nothing to do, since nothing is uploaded.
func (*anthropic) Clean(context.Context, batch.Intent, string) error { return nil }
