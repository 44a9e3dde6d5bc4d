package rest_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/chatprocessor/chat-processor/internal/llm/batch"
	"github.com/chatprocessor/chat-processor/internal/testing/standin"
	"github.com/chatprocessor/chat-processor/internal/testing/testutil"
	"github.com/chatprocessor/chat-processor/pkg/events"
	"github.com/chatprocessor/chat-processor/pkg/model"
)

// lose has a creation's outcome stay unknown.
func (a *account) lose(fault standin.Fault, texts ...string) batch.Intent {
	a.Helper()
	a.server.Inject(fault, 1)
	intent := a.intent(len(texts))
	_, err := a.Create(a.Context(), intent, a.lines(texts...))
	testutil.Equal(a, a.errorIn(err).Kind, batch.MaybeCreated)
	return intent
}

func TestAJobIsFoundAfterItsReplyWasLost(t *testing.T) {
	for _, fault := range []standin.Fault{standin.LoseCreationReply, standin.FailCreationReply} {
		forEach(t, standin.Options{PageSize: 2}, func(a *account) {
			a.create("a", "b")
			intent := a.lose(fault, "a", "b")
			for range 5 {
				a.create("a", "b")
			}
			jobs := a.server.Jobs()
			testutil.Equal(a, len(jobs), 7)
			if a.name == "anthropic" {
				time.Sleep(takes - time.Second)
				if _, presence := a.find(intent); presence != batch.Undecided {
					a.Errorf("a running job cannot be told from the others, and yet Find says %v", presence)
				}
				time.Sleep(time.Second)
				a.server.Inject(standin.StrayResult, 7)
				a.server.Inject(standin.ShortenResults, 7)
			}
			id, presence := a.find(intent)
			testutil.Equal(a, presence, batch.Found)
			testutil.Equal(a, id, jobs[1].ID)
		})
	}
}

func TestAJobIsAbsentOnlyOnceNoCreationCanArrive(t *testing.T) {
	forEach(t, standin.Options{}, func(a *account) {
		a.create("of", "another", "size")
		intent := a.lose(standin.LoseCreation, "a", "b")
		time.Sleep(time.Until(intent.Until) + batch.Settle)
		_, presence := a.find(intent)
		testutil.Equal(a, presence, batch.Undecided)
		time.Sleep(time.Second)
		_, presence = a.find(intent)
		testutil.Equal(a, presence, batch.Absent)

		_, err := a.Create(a.Context(), intent, a.lines("a", "b"))
		if e := a.errorIn(err); e.Kind != batch.Failed || len(a.server.Jobs()) != 1 {
			a.Errorf("a creation after the intent's time gave %v", e)
		}
		intent.Until = time.Now().Add(time.Minute) // The first try's file is still there.
		id, err := a.Create(a.Context(), intent, a.lines("a", "b"))
		a.must(err)
		a.must(a.Clean(a.Context(), intent, id))
		if files := a.server.Files(); strings.Contains(strings.Join(files, " "), intent.ID) {
			a.Errorf("%q are left", files)
		}
	})
}

// frozen is the context of a process that has just woken: its deadline passes, and no timer has run yet.
type frozen struct {
	context.Context
	deadline time.Time
}

func (f frozen) Deadline() (time.Time, bool) { return f.deadline, true }

func TestAProcessThatWakesTooLateCreatesNothing(t *testing.T) {
	forEach(t, standin.Options{}, func(a *account) {
		a.intercept = func(req *http.Request) (*http.Response, error) {
			if isCreation(req) {
				time.Sleep(time.Minute)
			}
			return nil, nil
		}
		_, err := a.Create(frozen{a.Context(), time.Now().Add(time.Second)}, a.intent(1), a.lines("a"))
		if err == nil || a.server.Jobs() != nil {
			a.Errorf("%v, and the jobs %v", err, a.server.Jobs())
		}
	})
}

func TestAnthropicWaitsOnlyForJobsThatMayBeTheIntents(t *testing.T) {
	only(t, "anthropic", standin.Options{Takes: 20 * time.Hour}, func(a *account) {
		a.create("long", "before")
		time.Sleep(time.Hour)
		intent := a.lose(standin.LoseCreation, "a", "b")
		_, twin := a.create("a", "b")
		time.Sleep(time.Hour)
		a.create("long", "after")
		_, presence := a.find(intent)
		testutil.Equal(a, presence, batch.Undecided)
		_, presence, err := a.Find(a.Context(), intent, func(id string) bool { return id == twin })
		a.must(err)
		testutil.Equal(a, presence, batch.Absent)
		time.Sleep(19 * time.Hour)
		_, presence = a.find(intent)
		testutil.Equal(a, presence, batch.Absent)
	})
}

func TestAnAnthropicJobWithNoResultsIsNotTakenForAbsent(t *testing.T) {
	only(t, "anthropic", standin.Options{Takes: time.Minute, Chance: func(fault standin.Fault) bool { return fault == standin.DropLine }}, func(a *account) {
		intent, id := a.create("a")
		time.Sleep(5 * time.Minute)
		_, presence := a.find(intent)
		testutil.Equal(a, presence, batch.Undecided)
		time.Sleep(time.Hour)
		found, presence := a.find(intent)
		testutil.Equal(a, presence, batch.Found)
		testutil.Equal(a, found, id)

		// Another intent of its size may have taken it in the same way, which proves nothing.
		found, presence, err := a.Find(a.Context(), intent, func(string) bool { return true })
		a.must(err)
		testutil.Equal(a, presence, batch.Found)
		testutil.Equal(a, found, id)
	})
}

func TestAnAnthropicJobIsNotTakenForAnothersAfterOneDamagedDownload(t *testing.T) {
	only(t, "anthropic", standin.Options{Takes: time.Minute}, func(a *account) {
		intent, id := a.create("a")
		time.Sleep(time.Hour)
		a.server.Inject(standin.OmitResult, 1)
		a.server.Inject(standin.StrayResult, 1)
		found, presence := a.find(intent)
		testutil.Equal(a, presence, batch.Found)
		testutil.Equal(a, found, id)
	})
}

func TestAJobIsFoundThoughTheProvidersClockIsBehind(t *testing.T) {
	const behind = 3 * time.Hour
	forEach(t, standin.Options{PageSize: 2}, func(a *account) {
		intent := a.lose(standin.LoseCreationReply, "a")
		for range 4 {
			time.Sleep(time.Minute)
			a.create("b")
		}
		intent.From, intent.Until = intent.From.Add(behind), intent.Until.Add(behind)
		time.Sleep(takes + behind)
		a.intercept = func(req *http.Request) (*http.Response, error) {
			resp, err := a.server.RoundTrip(req)
			resp.Header.Set("Date", time.Now().Add(-behind).UTC().Format(http.TimeFormat))
			return resp, err
		}
		_, presence := a.find(intent)
		testutil.Equal(a, presence, batch.Found)
	})
}

func TestFindReadsNoFurtherBackThanTheIntent(t *testing.T) {
	forEach(t, standin.Options{PageSize: 2}, func(a *account) {
		for range 20 {
			a.create("old")
			time.Sleep(time.Hour)
		}
		intent, requests := a.intent(1), 0
		time.Sleep(time.Hour)
		a.intercept = func(*http.Request) (*http.Response, error) { requests++; return nil, nil }
		if _, presence := a.find(intent); presence != batch.Absent || requests > 2 {
			a.Errorf("%v after %d requests", presence, requests)
		}
	})
}

func TestFindReadsAllOfAListThatIsInNoOrder(t *testing.T) {
	only(t, "gemini", standin.Options{}, func(a *account) {
		intent := a.intent(1)
		job := func(name string, age time.Duration) string {
			return fmt.Sprintf(`{"name":"batches/j","metadata":{"displayName":%q,"createTime":%q}}`, name, intent.From.Add(-age).Format(time.RFC3339))
		}
		pages := map[string]string{
			"":     `{"nextPageToken":"last","operations":[` + job("a", 2*time.Hour) + "," + job("b", time.Hour) + "," + job("c", 3*time.Hour) + `]}`,
			"last": `{"operations":[` + job("chat-processor-"+intent.ID, 0) + `]}`,
		}
		a.intercept = func(req *http.Request) (*http.Response, error) {
			return reply(200, pages[req.URL.Query().Get("pageToken")]), nil
		}
		time.Sleep(time.Hour)
		_, presence := a.find(intent)
		testutil.Equal(a, presence, batch.Found)
	})
}

func TestAListThatCannotBeReadIsNoProofOfAbsence(t *testing.T) {
	endless := `{"data":[{"id":"x"}],"has_more":true,"nextPageToken":"x"}`
	for _, body := range []string{"", "<html>", `{"error":{"message":"no"}}`, `{"data":[{"id":"a"`, endless} {
		forEach(t, standin.Options{}, func(a *account) {
			intent := a.intent(1)
			time.Sleep(time.Hour)
			a.intercept = func(*http.Request) (*http.Response, error) { return reply(200, body), nil }
			if _, presence, err := a.Find(a.Context(), intent, nil); presence != batch.Undecided || err == nil {
				a.Errorf("%q gave %v, %v", body, presence, err)
			}
		})
	}
}

func TestAFileWhoseReplyWasLostIsDeleted(t *testing.T) {
	for _, name := range []string{"openai", "azure_openai", "gemini"} {
		only(t, name, standin.Options{PageSize: 1}, func(a *account) {
			a.server.Inject(standin.LoseUploadReply, 1)
			intent := a.intent(1)
			_, err := a.Create(a.Context(), intent, a.lines("a"))
			if e := a.errorIn(err); e.Kind != batch.Failed || !e.Failure.Transient || len(a.server.Files()) != 1 || a.server.Jobs() != nil {
				a.Fatalf("%v, with the files %q", e, a.server.Files())
			}
			a.create("another's")
			a.must(a.Clean(a.Context(), intent, ""))
			testutil.Equal(a, len(a.server.Files()), 1)
		})
	}
}

func TestACreationSaysWhetherAJobMayExist(t *testing.T) {
	after := func(status int, body string) func(*http.Request) (*http.Response, error) {
		return func(req *http.Request) (*http.Response, error) {
			_, err := io.Copy(io.Discard, req.Body)
			return reply(status, body), err
		}
	}
	for name, c := range map[string]struct {
		answer func(*http.Request) (*http.Response, error)
		want   batch.Kind
	}{
		"no connection": {func(*http.Request) (*http.Response, error) { return nil, errors.New("refused") }, batch.Failed},
		"a part was sent": {func(req *http.Request) (*http.Response, error) {
			_, _ = req.Body.Read(make([]byte, 10))
			return nil, errors.New("reset")
		}, batch.Failed},
		"silence": {func(req *http.Request) (*http.Response, error) {
			_, _ = io.Copy(io.Discard, req.Body)
			<-req.Context().Done()
			return nil, req.Context().Err()
		}, batch.MaybeCreated},
		"garbage":     {after(200, "<html>"), batch.MaybeCreated},
		"no id":       {after(200, "{}"), batch.MaybeCreated},
		"a path":      {after(200, `{"id":"../files","name":"batches/../files"}`), batch.MaybeCreated},
		"a timeout":   {after(408, ""), batch.MaybeCreated},
		"a 500":       {after(500, ""), batch.MaybeCreated},
		"a redirect":  {after(307, ""), batch.Failed},
		"a bad key":   {after(401, ""), batch.Failed},
		"no credit":   {after(429, `{"error":{"code":"insufficient_quota"}}`), batch.Failed},
		"a rate":      {after(429, ""), batch.QueueFull},
		"no endpoint": {after(404, ""), batch.Failed},
	} {
		t.Run(name, func(t *testing.T) {
			forEach(t, standin.Options{}, func(a *account) {
				creations := 0
				a.intercept = func(req *http.Request) (*http.Response, error) {
					if !isCreation(req) {
						return nil, nil
					}
					creations++
					return c.answer(req)
				}
				intent := a.intent(1)
				_, err := a.Create(a.Context(), intent, a.lines("a"))
				testutil.Equal(a, a.errorIn(err).Kind, c.want)
				if creations != 1 || time.Now().After(intent.Until) {
					a.Errorf("%d creations, until %v", creations, time.Now())
				}
				if kept := len(a.server.Files()) == 1; a.name != "anthropic" && kept != (c.want == batch.MaybeCreated) {
					a.Errorf("the files are %q", a.server.Files())
				}
			})
		})
	}
}

func TestOnlyAnErrorsCodeSaysThatTheQueueIsFull(t *testing.T) {
	for body, want := range map[string]batch.Kind{
		`{"error":{"code":"quotaExceeded","message":"Too many files."}}`:                        batch.QueueFull,
		`{"errors": {"data": [{"code": "token_limit_exceeded"}]}}`:                              batch.QueueFull,
		`{"error":{"message":"requests.0.params: not a schema: {\"code\":\"quotaExceeded\"}"}}`: batch.Rejected,
	} {
		forEach(t, standin.Options{}, func(a *account) {
			a.intercept = func(req *http.Request) (*http.Response, error) {
				_, err := io.Copy(io.Discard, req.Body)
				return reply(400, body), err
			}
			testutil.Equal(a, a.refusal("a").Kind, want)
		})
	}
}

func TestNoJobIsMadeOfSomeOfItsLines(t *testing.T) {
	forEach(t, standin.Options{}, func(a *account) {
		unreadable := errors.New("the disk failed")
		_, err := a.Create(a.Context(), a.intent(0), func(yield func(batch.Line, error) bool) {
			a.lines(questions(500)...)(yield)
			yield(batch.Line{}, unreadable)
		})
		testutil.Equal(a, err, unreadable)
		_, err = a.Create(a.Context(), a.intent(3), a.lines("a", "b"))
		testutil.Equal(a, a.errorIn(err).Kind, batch.Failed)
		ctx, cancel := context.WithCancel(a.Context())
		cancel()
		_, err = a.Create(ctx, a.intent(1), a.lines("a"))
		testutil.Equal(a, err, context.Canceled)
		testutil.Equal(a, a.server.Jobs(), nil)
		testutil.Equal(a, a.server.Files(), nil)
	})
}

func TestAzureIsGivenTimeToTakeInAFile(t *testing.T) {
	only(t, "azure_openai", standin.Options{}, func(a *account) {
		states := []string{"pending", "running", "processed", "error"}
		a.intercept = func(req *http.Request) (*http.Response, error) {
			if !strings.Contains(req.URL.Path, "/files") || len(states) == 0 {
				testutil.Equal(a, len(states), 1)
				return nil, nil
			}
			resp, err := a.server.RoundTrip(req)
			body, _ := io.ReadAll(resp.Body)
			state := states[0]
			states = states[1:]
			return reply(200, strings.Replace(string(body), "processed", state, 1)), err
		}
		a.create("a")
		testutil.Equal(a, a.refusal("b").Kind, batch.Rejected)
	})
}

func TestAnUploadHoldsOneLineAtATime(t *testing.T) {
	const size = 100_000
	body := append(append([]byte(`{"text":"`), bytes.Repeat([]byte("a"), size-batch.LineOverhead-11)...), `"}`...)
	lines := func(n int) batch.Lines {
		return func(yield func(batch.Line, error) bool) {
			for i := 0; i < n && yield(batch.Line{Number: 1<<63 - 1 - int64(i), Body: body}, nil); i++ { //nolint:revive // yield is the body.
			}
		}
	}
	forEach(t, standin.Options{}, func(a *account) {
		var received int64
		count := sized(100, 2000)
		a.intercept = func(req *http.Request) (*http.Response, error) {
			n, err := io.Copy(io.Discard, req.Body)
			received = max(received, n)
			return reply(200, `{"id":"j","name":"batches/j","file":{"name":"files/f"}}`), err
		}
		allocated := testutil.Allocated(func() {
			_, err := a.Create(a.Context(), a.intent(count), lines(count))
			a.must(err)
		})
		if allocated > 2<<20 || received < int64(count*(size-batch.LineOverhead)) || received > int64(count*size) {
			a.Errorf("%d bytes were allocated to send %d", allocated, received)
		}
		if a.name == "openai" {
			_, err := a.Create(a.Context(), a.intent(0), func(yield func(batch.Line, error) bool) {
				lines(1)(yield)
				yield(batch.Line{Body: make([]byte, a.Limits().Bytes-size-batch.LineOverhead+1)}, nil)
			})
			if e := a.errorIn(err); e.Kind != batch.Rejected || e.Failure.Reason != events.ReasonInvalidRequest {
				a.Errorf("a job over the limit gave %v", e)
			}
		}
	})
}

func TestAJobGoesThroughARealConnection(t *testing.T) {
	for _, name := range standin.Providers() {
		t.Run(name, func(t *testing.T) {
			server := standin.New(name, standin.Options{Key: key})
			listener := httptest.NewServer(server)
			defer listener.Close()
			a := newAccount(t, name, standin.Options{}, func(conn *model.Connection) {
				conn.BaseURL, conn.Transport = standin.BaseURL(name, listener.URL), nil
			})
			a.server = server
			intent := a.lose(standin.LoseCreationReply, questions(200)...)
			id, presence := a.find(intent)
			testutil.Equal(t, presence, batch.Found)
			server.Inject(standin.CutResults, 1)
			first, err := a.read(intent, id)
			if !a.errorIn(err).Failure.Transient || len(first) == 0 {
				t.Fatalf("%d results, and then %v", len(first), err)
			}
			all, err := a.read(intent, id)
			a.must(err)
			testutil.Equal(t, [3]int{len(all), a.answered(all), len(server.Jobs())}, [3]int{200, 200, 1})

			listener.Close()
			a.must(a.provider.(io.Closer).Close()) // What is written to a connection that was open may have arrived.
			_, err = a.Create(t.Context(), a.intent(1), a.lines("a"))
			testutil.Equal(t, a.errorIn(err).Kind, batch.Failed)
		})
	}
}
