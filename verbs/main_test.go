package verbs

import (
	"os"
	"testing"

	"github.com/rdmatap/rdmatap/sim/simtest"
)

// The examples need a card.
func TestMain(m *testing.M) { os.Exit(simtest.Main(m, simtest.Options{Quiet: true})) }
