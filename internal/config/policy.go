package config

import (
	"math"
	"time"
)

const (
	defaultDrainTimeout = 30 * time.Second
	// maxToolRounds is what the id of a tool request has room for.
	maxToolRounds = 16383
)

func defaultPolicy() Policy {
	return Policy{
		Strategy:          StrategyRetry,
		MaxRetries:        3,
		RetryWaitInterval: time.Second,
		RetryMaxWait:      5 * time.Minute,
		RetryBudget:       time.Hour,
		MaxToolRounds:     25,
		ToolTimeout:       5 * time.Minute,
	}
}

// readPolicy reads the keys that the top level and a setup have in common.
func readPolicy(s *section, base Policy) Policy {
	policy := Policy{
		Strategy:          Strategy(s.get("error_handling_strategy").oneOf(string(base.Strategy), "retry", "fail", "ignore")),
		MaxRetries:        max(0, s.get("max_retries").integer(base.MaxRetries, math.MinInt32, maxCount)),
		RetryWaitInterval: max(0, s.get("retry_wait_interval").signedDuration(base.RetryWaitInterval)),
		RetryMaxWait:      s.get("retry_max_wait").duration(base.RetryMaxWait),
		RetryJitter:       s.get("retry_jitter").number(base.RetryJitter),
		RetryBudget:       s.get("retry_budget").positiveDuration(base.RetryBudget),
		MaxRequestAge:     s.get("max_request_age").duration(base.MaxRequestAge),
		MaxToolRounds:     s.get("max_tool_rounds").integer(base.MaxToolRounds, 0, maxToolRounds),
		ToolTimeout:       s.get("tool_timeout").positiveDuration(base.ToolTimeout),
		AcceptTruncated:   base.AcceptTruncated,
	}
	if policy.RetryJitter > 1 {
		s.get("retry_jitter").fail("must be a fraction of the wait, from 0 to 1")
		policy.RetryJitter = 0
	}
	if choice := s.get("on_truncated").oneOf("", "fail", "accept"); choice != "" {
		policy.AcceptTruncated = choice == "accept"
	}
	return policy
}

func readReflection(s *section) Reflection {
	return Reflection{
		MaxRetries: s.get("max_retries").integer(3, 0, maxCount),
		OnExceeded: s.get("on_exceeded").oneOf("fail", "fail", "guide"),
		Scope:      s.get("scope").oneOf("request", "request", "key", "global"),
	}
}
