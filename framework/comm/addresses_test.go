package comm

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAddressList(t *testing.T) {
	c := addressList(nil).add("sm", []byte{7})
	require.Equal(t, addressList{2, 0, 's', 'm', 1, 0, 7}, c)
	for n := 1; n < len(c); n++ {
		_, err := c[:n].parse()
		require.Error(t, err, "the first %d bytes", n)
	}
	addrs, err := c.add("tcp", nil).parse()
	require.NoError(t, err)
	require.Equal(t, map[string][]byte{"sm": {7}, "tcp": {}}, addrs)
}

func FuzzAddressList(f *testing.F) {
	f.Add([]byte(addressList(nil).add("sm", []byte("here")).add("vader", nil)))
	f.Add([]byte{255, 255, 0})
	f.Fuzz(func(t *testing.T, raw []byte) {
		addrs, err := addressList(raw).parse()
		if err != nil {
			return
		}
		var again addressList
		for name, addr := range addrs {
			again = again.add(name, addr)
		}
		require.LessOrEqual(t, len(again), len(raw))
		same, err := again.parse()
		require.NoError(t, err)
		require.Equal(t, addrs, same)
	})
}
