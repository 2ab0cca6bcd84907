package faults

import (
	"encoding/json"
	"slices"
	"strings"
	"time"
)

const (
	// quietPeriod is the time in which the daemon logs a message only once.
	quietPeriod = 10 * time.Second
	// carrierLines is what it allows for the carrier instead.
	carrierLines = 5
)

type logLine struct {
	Message string `json:"msg"`
	Error   string `json:"error"`
	// Name is empty in the lines of a port of `serve`, which has limits of its own.
	Name string `json:"name"`
}

// log fails on all that is not a log line, such as a panic or a race report.
func (s *setup) log() (lines []logLine) {
	s.t.Helper()
	output := s.daemon.Output()
	for text := range strings.Lines(output[:strings.LastIndexByte(output, '\n')+1]) {
		var line logLine
		if json.Unmarshal([]byte(text), &line) != nil {
			rest := output[strings.Index(output, text):]
			s.t.Fatalf("the daemon printed something other than its log:\n%s", rest[:min(len(rest), 16<<10)])
		}
		lines = append(lines, line)
	}
	return lines
}

// awaitLog waits for a line whose message and error contain those texts.
func (s *setup) awaitLog(message, cause string) {
	s.t.Helper()
	s.Eventually("the log to say "+message+": "+cause, func() bool {
		return slices.ContainsFunc(s.log(), func(line logLine) bool {
			return strings.Contains(line.Message, message) && strings.Contains(line.Error, cause)
		})
	})
}

// assertOrderlyLog fails if any message has escaped its rate limit.
func (s *setup) assertOrderlyLog() {
	s.t.Helper()
	counts := map[logLine]int{}
	for _, line := range s.log() {
		counts[logLine{Message: line.Message, Name: line.Name}]++
	}
	age := time.Since(s.started)
	for line, count := range counts {
		limit := 1 + int(age/quietPeriod)
		if strings.HasPrefix(line.Message, "carrier ") {
			limit *= carrierLines
		}
		if count > limit {
			s.t.Errorf("%q was logged %d times in %s", line.Message, count, age.Round(time.Millisecond))
		}
	}
}
