package main

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"time"
)

const (
	// pairRounds is how many turns each of a pair of processes takes. Two processes of one
	// binary differ by more than their turns do, so pairs are many and short.
	pairRounds = 12
	// leastPairs is what a row needs before its interval means much.
	leastPairs = 10
)

// compare starts one pair after another for as long as there is time, and at least one for
// each row. The next is always for the row that is least certain.
func compare(base, checkout binary, works []work, limit time.Duration) (rows []*row, err error) {
	for _, w := range works {
		rows = append(rows, &row{work: w})
	}
	for began := time.Now(); ; {
		r := slices.MaxFunc(rows, func(a, b *row) int { return cmp.Compare(a.doubt(), b.doubt()) })
		if r.skipped != "" || len(r.ratios) != 0 && time.Since(began) >= limit {
			return rows, nil
		}
		// Whichever is started first is as often the one as the other.
		first := len(r.ratios) % 2
		pair := [2]binary{base, checkout}
		times, err := playPair([2]binary{pair[first], pair[1-first]}, r.work)
		if err == nil {
			r.add(times[first], times[1-first])
		} else if !errors.As(err, &r.skipped) {
			return nil, fmt.Errorf("%s: %w", r.name, err)
		}
	}
}

func playPair(pair [2]binary, w work) (times [2][]float64, err error) {
	var players []*player
	defer func() { err = errors.Join(err, stop(players...)) }()
	for _, b := range pair {
		p, err := start(b, w)
		if err != nil {
			return times, err
		}
		players = append(players, p)
	}
	for range pairRounds {
		for _, i := range rand.Perm(len(players)) {
			took, err := players[i].turn()
			if err != nil {
				return times, err
			}
			times[i] = append(times[i], took)
		}
	}
	return times, nil
}

func profile(b binary, w work, file string, length time.Duration) error {
	file, err := filepath.Abs(file)
	if err != nil {
		return err
	}
	p, err := start(b, w, file)
	if err != nil {
		return err
	}
	for began := time.Now(); err == nil && time.Since(began) < length; {
		_, err = p.turn()
	}
	return errors.Join(err, stop(p))
}
