package boot

// PMI-1 is a conversation with the launcher over an inherited socket. Each
// request and each reply is one line of name=value fields between spaces.
//
//	cmd=init pmi_version=1 pmi_subversion=1    cmd=response_to_init
//	cmd=get_maxes                              cmd=maxes keylen_max= vallen_max=
//	cmd=get_my_kvsname                         cmd=my_kvsname kvsname=
//	cmd=put kvsname= key= value=               cmd=put_result
//	cmd=barrier_in                             cmd=barrier_out
//	cmd=get kvsname= key=                      cmd=get_result value=
//	cmd=finalize                               cmd=finalize_ack
//
// A reply's fields come in any order, and an rc other than 0 is a refusal. What
// is put can be got after the next barrier.
//
// We store an entry as the text "<length>.<base64>", where length counts the
// base64, cut into parts under the keys "<key>-0", "<key>-1" and so on. The text
// "gone" stands for a rank that has given up.

import (
	"bufio"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/gomca/gomca/framework/internal/interrupt"
)

const (
	// Hydra cuts longer values and requests short without a word, whatever
	// limits it reports.
	maxPMIValue   = 900
	maxPMIRequest = 1000

	maxPMIReply = 4096
	maxPMIName  = 256
	// minPMIField is enough for any key of ours, and for an entry's length.
	minPMIField = 32

	goneText = "gone"
)

var (
	errPMI  = errors.New("the launcher breaks the PMI-1 protocol")
	errGone = errors.New("the rank has given up")

	pmiEncoding = base64.RawURLEncoding // has neither spaces nor equals signs
)

// A pmiConn makes one request at a time. Its errors never quote a value, which
// may be the secret.
type pmiConn struct {
	conn    net.Conn
	replies *bufio.Reader
	store   string // the name of the job's key-value store
	part    int    // the most bytes in a value
	broken  bool   // a reply is outstanding or was not understood
}

func newPMIConn(conn net.Conn) *pmiConn {
	return &pmiConn{conn: conn, replies: bufio.NewReaderSize(conn, maxPMIReply)}
}

// greet opens the conversation and learns the store's name and limits.
func (c *pmiConn) greet(ctx context.Context) error {
	if _, err := c.call(ctx, "init", "pmi_version=1 pmi_subversion=1", "response_to_init"); err != nil {
		return err
	}
	maxes, err := c.call(ctx, "get_maxes", "", "maxes")
	if err != nil {
		return err
	}
	keys, keysErr := strconv.Atoi(maxes["keylen_max"])
	values, valuesErr := strconv.Atoi(maxes["vallen_max"])
	if keysErr != nil || valuesErr != nil || min(keys, values) < minPMIField {
		return fmt.Errorf("%w: keylen_max is %.20q and vallen_max is %.20q, and both must be at least %d", errPMI, maxes["keylen_max"], maxes["vallen_max"], minPMIField)
	}
	name, err := c.call(ctx, "get_my_kvsname", "", "my_kvsname")
	if err != nil {
		return err
	}
	c.store = name["kvsname"]
	if c.store == "" || len(c.store) > maxPMIName {
		return fmt.Errorf("%w: the store's name has %d bytes, not 1 to %d", errPMI, len(c.store), maxPMIName)
	}
	// vallen_max counts C's terminator.
	c.part = min(values-1, maxPMIValue, maxPMIRequest-len("cmd=put kvsname= key= value=\n")-len(c.store)-minPMIField)
	return nil
}

// call sends a command and returns the fields of its reply, which must be want.
func (c *pmiConn) call(ctx context.Context, command, arguments, want string) (map[string]string, error) {
	if err := ctx.Err(); err != nil {
		return nil, fmt.Errorf("PMI %s: %w", command, err)
	}
	stop := interrupt.With(ctx, func() { _ = c.conn.SetDeadline(time.Unix(1, 0)) })
	var line []byte
	_, err := c.conn.Write([]byte(strings.TrimSpace("cmd="+command+" "+arguments) + "\n"))
	if err == nil {
		line, err = c.replies.ReadSlice('\n')
	}
	fields := parsePMIReply(string(line))
	inTime := stop()
	switch rc := fields["rc"]; {
	case !inTime:
		err = ctx.Err()
	case errors.Is(err, bufio.ErrBufferFull):
		err = fmt.Errorf("%w: a reply of over %d bytes", errPMI, maxPMIReply)
	case err != nil:
		err = fmt.Errorf("the launcher hung up (%w); it does so when the job has failed, or when an earlier program of this rank has used PMI", err)
	case fields["cmd"] != want:
		err = fmt.Errorf("%w: the reply is %.40q, not %s", errPMI, fields["cmd"], want)
	case rc != "" && rc != "0":
		return nil, fmt.Errorf("PMI %s: the launcher refuses with rc %.20q and message %.80q", command, rc, fields["msg"])
	default:
		return fields, nil
	}
	c.broken = true
	return nil, fmt.Errorf("PMI %s: %w", command, err)
}

// parsePMIReply skips words that are no field: a message may hold spaces.
func parsePMIReply(line string) map[string]string {
	fields := map[string]string{}
	for word := range strings.FieldsSeq(line) {
		if name, value, ok := strings.Cut(word, "="); ok {
			fields[name] = value
		}
	}
	return fields
}

func (c *pmiConn) barrier(ctx context.Context) error {
	_, err := c.call(ctx, "barrier_in", "", "barrier_out")
	return err
}

func (c *pmiConn) finalize(ctx context.Context) error {
	_, err := c.call(ctx, "finalize", "", "finalize_ack")
	return err
}

func (c *pmiConn) putEntry(ctx context.Context, key string, entry []byte) error {
	text := pmiEncoding.EncodeToString(entry)
	return c.putText(ctx, key, strconv.Itoa(len(text))+"."+text)
}

func (c *pmiConn) putText(ctx context.Context, key, text string) error {
	for i := 0; text != ""; i++ {
		n := min(len(text), c.part)
		if _, err := c.call(ctx, "put", fmt.Sprintf("kvsname=%s key=%s-%d value=%s", c.store, key, i, text[:n]), "put_result"); err != nil {
			return err
		}
		text = text[n:]
	}
	return nil
}

// getEntry returns what putEntry stored, or errGone.
func (c *pmiConn) getEntry(ctx context.Context, key string) ([]byte, error) {
	first, err := c.getPart(ctx, key, 0)
	if err != nil {
		return nil, err
	}
	if first == goneText {
		return nil, errGone
	}
	prefix, text, ok := strings.Cut(first, ".")
	length, err := strconv.Atoi(prefix)
	if !ok || err != nil || length < 0 || length > pmiEncoding.EncodedLen(MaxEntry) {
		return nil, fmt.Errorf("%w: the value of %s has no valid length", errPMI, key)
	}
	for i := 1; len(text) < length; i++ {
		part, err := c.getPart(ctx, key, i)
		if err != nil {
			return nil, err
		}
		text += part
	}
	entry, err := pmiEncoding.DecodeString(text)
	if err != nil || len(text) != length {
		return nil, fmt.Errorf("%w: the value of %s is damaged", errPMI, key)
	}
	return entry, nil
}

func (c *pmiConn) getPart(ctx context.Context, key string, i int) (string, error) {
	reply, err := c.call(ctx, "get", fmt.Sprintf("kvsname=%s key=%s-%d", c.store, key, i), "get_result")
	if err == nil && reply["value"] == "" {
		err = fmt.Errorf("%w: part %d of %s is empty", errPMI, i, key)
	}
	return reply["value"], err
}
