package rig

import (
	"context"
	"io"
	"net"
	"net/http"

	"github.com/rdmatap/rdmatap/sim/lab"
	"github.com/rdmatap/rdmatap/sim/simtest"
)

// DialFrom makes a TCP connection from a namespace.
func DialFrom(n *lab.Namespace, address string) (conn net.Conn, err error) {
	err = n.Do(func() (err error) {
		conn, err = net.Dial("tcp", address)
		return err
	})
	return conn, err
}

// Scrape returns the metrics that a namespace finds at an address.
func Scrape(n *lab.Namespace, address string) (string, error) {
	client := http.Client{Timeout: simtest.Patience, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(context.Context, string, string) (net.Conn, error) { return DialFrom(n, address) },
	}}
	response, err := client.Get("http://" + address + "/metrics")
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}
