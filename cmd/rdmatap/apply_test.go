package main

import (
	"fmt"
	"testing"

	"github.com/rdmatap/rdmatap/internal/control"
)

func TestApplyReportsANICThatTheDaemonMadeMeanwhile(t *testing.T) {
	web, db := control.Change{Action: control.ActionAdd, Name: "web"}, control.Change{Action: control.ActionAdd, Name: "db"}
	forecast := control.Outcome{Changes: []control.Change{web, db, {Action: control.ActionRemove, Name: "gone"}}}
	for want, outcome := range map[string]control.Outcome{
		"[add web add db]": {},
		"[add db add web]": {Changes: []control.Change{db}},
		"[add db]":         {Changes: []control.Change{db}, Failures: []string{"web cannot be made"}},
	} {
		if got := fmt.Sprint(withForeseenAdds(outcome, forecast).Changes); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
