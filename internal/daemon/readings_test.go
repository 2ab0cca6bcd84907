package daemon_test

import (
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/rdmatap/rdmatap/internal/control"
	"github.com/rdmatap/rdmatap/internal/daemon/store"
	"github.com/rdmatap/rdmatap/test/fake"
)

var stateSeries = regexp.MustCompile(`(?m)^rdmatap_((?:state|stopped_info|owner_info|up)\{.*\}) 1$`)

// scraper returns a free address, and a function that waits until just those series of the states are 1 there.
func (h *host) scraper() (address string, await func(want ...string)) {
	listener, err := net.Listen("tcp", "127.0.0.2:0") // Connections come from 127.0.0.1, so none takes the port.
	h.must(err)
	h.must(listener.Close())
	client, address := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}, listener.Addr().String()
	return address, func(want ...string) {
		h.t.Helper()
		slices.Sort(want)
		var got []string
		defer func() { h.equal("the series", got, want) }()
		h.eventually("the series", func() bool {
			response, err := client.Get("http://" + address + "/metrics")
			if err != nil {
				return false
			}
			defer response.Body.Close()
			text, err := io.ReadAll(response.Body)
			h.must(err)
			got = nil
			for _, match := range stateSeries.FindAllStringSubmatch(string(text), -1) {
				got = append(got, strings.ReplaceAll(match[1], `"`, ""))
			}
			slices.Sort(got)
			return slices.Equal(got, want) && strings.Count(string(text), "\nrdmatap_state{") == 5*strings.Count(strings.Join(want, ""), "state{")
		})
	}
}

func TestEveryStoredNICHasAState(t *testing.T) {
	t.Parallel()
	(&host{t: t, serves: true}).run("serve", func(h *host) {
		const owner = "owner_info{container_id=c0ffee,ifname=net1,name=web0,network=fast,pod=web,pod_namespace=shop}"
		address, await := h.scraper()
		serve := h.wish("metrics=" + address)
		awaitWeb0 := func(state string, more ...string) {
			h.t.Helper()
			await(append(more, "up{version="+h.daemon().name+"}", owner, "state{name=web0,parent="+fake.Parent+",state="+state+"}")...)
		}
		h.must(h.spawn(serve, nil).started())
		await("up{version=daemon0}")
		_, err := h.Dir.Add(h.t.Context(), h.wish(web0), control.Owner{Network: "fast", ContainerID: "c0ffee", IfName: "net1", PodName: "web", PodNamespace: "shop"})
		h.must(err)
		awaitWeb0("up")
		h.Unplug()
		awaitWeb0("no-device")

		h.must(h.spawn(serve, store.Seat.Dial).started())
		awaitWeb0("stopped", "stopped_info{cause=no_port,name=web0}")
		h.daemon().stop()

		// The first try hangs, and all fail.
		h.Plug()
		h.ResetCalls()
		tried := make(chan struct{})
		endTry := sync.OnceFunc(func() { close(tried) })
		defer endTry()
		h.Before(fake.Call{Kind: "tap.Open", N: 1}, func() error { <-tried; return fake.ErrInjected })
		scraped := make(chan struct{})
		endRetry := sync.OnceFunc(func() { close(scraped) })
		defer endRetry()
		h.Before(fake.Call{Kind: "tap.Open", N: 2}, func() error { <-scraped; return nil })
		h.spawn(serve, nil)
		awaitWeb0("stopped", "stopped_info{cause=starting,name=web0}")
		endTry()
		awaitWeb0("stopped", "stopped_info{cause=failed,name=web0}")
		endRetry()
		awaitWeb0("up")

		for _, name := range []string{"bad\xfe", "bad\xff"} {
			h.must(os.WriteFile(filepath.Join(string(h.Dir), name+".json"), []byte("{"), 0o600))
		}
		awaitWeb0("up", "state{name=bad\uFFFD,parent=,state=stopped}", "stopped_info{cause=damaged,name=bad\uFFFD}")
	})
}

func TestServeSpeaksForANICOfUpOnlyWhileThatIsStopped(t *testing.T) {
	t.Parallel()
	(&host{t: t}).run("up", func(h *host) {
		h.start(web0)
		up := h.daemon()
		address, await := h.scraper()
		h.serves = true
		h.must(h.spawn(h.wish("metrics="+address), nil).started())
		await("up{version=daemon1}")
		up.stop()
		await("up{version=daemon1}", "state{name=web0,parent="+fake.Parent+",state=stopped}", "stopped_info{cause=no_daemon,name=web0}")
	})
}
