// split ROUNDS: spends three quarters of its time in hot, and a quarter in cold.
package main

import (
	"os"
	"strconv"
)

var sink uint64

func work(steps int) {
	value := sink
	for step := 0; step < steps; step++ {
		value = (value^value>>7)*0x9e3779b97f4a7c15 + 1
	}
	sink = value
}

//go:noinline
func hot() { work(9000000) }

//go:noinline
func cold() { work(3000000) }

func main() {
	rounds, err := strconv.Atoi(os.Args[1])
	if err != nil {
		panic(err)
	}
	for round := 0; round < rounds; round++ {
		hot()
		cold()
	}
}
