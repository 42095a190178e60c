//go:build linux && race

package netconn_test

const raceDetector = true
