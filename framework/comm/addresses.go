package comm

import (
	"encoding/binary"
	"errors"
)

// An addressList is what a rank publishes at the start: for each transport, two fields,
// its name and its address. A field is a little-endian 16-bit length and that
// many bytes. The start's own protocol carries the magic number and version.
type addressList []byte

func (c addressList) add(name string, addr []byte) addressList {
	c = append(binary.LittleEndian.AppendUint16(c, uint16(len(name))), name...)
	return append(binary.LittleEndian.AppendUint16(c, uint16(len(addr))), addr...)
}

func (c addressList) field() (value []byte, rest addressList, ok bool) {
	if len(c) < 2 {
		return nil, nil, false
	}
	end := 2 + int(binary.LittleEndian.Uint16(c))
	if end > len(c) {
		return nil, nil, false
	}
	return c[2:end:end], c[end:], true
}

func (c addressList) parse() (map[string][]byte, error) {
	addrs := map[string][]byte{}
	for len(c) > 0 {
		name, rest, _ := c.field()
		addr, rest, ok := rest.field()
		if !ok {
			return nil, errors.New("its list of addresses is malformed")
		}
		addrs[string(name)], c = addr, rest
	}
	return addrs, nil
}
