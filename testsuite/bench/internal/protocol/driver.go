package protocol

import (
	"bufio"
	"fmt"
	"net"
	"os"
)

// A Driver is a rank's connection to the benchmark's driver.
type Driver struct {
	conn net.Conn
	rank int
}

// Obey connects a rank to the driver and calls work, which must come to [Driver.Serve]. It profiles
// work if [ProfileEnv] asks for that, and tells the driver of work's error.
func Obey(rank int, work func(Driver) error) error {
	conn, err := net.Dial("unix", os.Getenv(SocketEnv))
	if err != nil {
		return fmt.Errorf("only the benchmark's driver can start this program: %w", err)
	}
	defer conn.Close()
	stopProfile, err := startProfile(rank)
	if err == nil {
		defer stopProfile()
		err = work(Driver{conn, rank})
	}
	if err != nil {
		fmt.Fprintln(conn, Reply{Kind: Fail, Text: err.Error()})
	}
	return err
}

// Serve says that the rank is ready, with a description of its library. It then answers each command
// with the result of measure, until that fails or the driver hangs up.
func (d Driver) Serve(about string, measure func(Command) (Reply, error)) error {
	fmt.Fprintln(d.conn, Reply{Kind: Ready, Value: int64(d.rank), Text: about})
	lines := bufio.NewScanner(d.conn)
	for lines.Scan() {
		cmd, err := ParseCommand(lines.Text())
		if err != nil {
			return err
		}
		reply, err := measure(cmd)
		if err != nil {
			return err
		}
		fmt.Fprintln(d.conn, reply)
	}
	return lines.Err()
}
