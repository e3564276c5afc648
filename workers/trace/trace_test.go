package trace

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/bulkhead-sandbox/bulkhead/wire"
)

func nested(number protowire.Number, parts ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), slices.Concat(parts...))
}

func number(field protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, field, protowire.VarintType), value)
}

func execPacket(dropped uint32, program string, more ...[]byte) []byte {
	header := binary.LittleEndian.AppendUint32([]byte{8, 0, messageExec, 0}, dropped)
	return slices.Concat(header, nested(1, number(4, 7), number(10, 3)), nested(2, []byte(program)), slices.Concat(more...))
}

func collect() (*tracker, *[]wire.Record) {
	var records []wire.Record
	return newTracker(false, func(record wire.Record) { records = append(records, record) }), &records
}

func TestAnExecIsBoundedAndHasNoEnvironment(t *testing.T) {
	tracker, records := collect()
	tracker.take(execPacket(0, "/bin/a", nested(3, []byte("a")), nested(3, bytes.Repeat([]byte("b"), 100_000)), nested(3, []byte("c")), nested(4, []byte("TOKEN=hush"))))
	require.Len(t, *records, 1)
	var exec wire.Exec
	require.NoError(t, json.Unmarshal((*records)[0].Detail, &exec))
	assert.Equal(t, wire.Process{PID: 7, PPID: 3, Program: "/bin/a"}, exec.Process)
	assert.True(t, exec.Truncated)
	assert.Len(t, strings.Join(exec.Argv, ""), maxArgvBytes)
	assert.NotContains(t, string((*records)[0].Detail), "hush")
}

func TestAFloodIsCountedAndLossesBecomeGaps(t *testing.T) {
	tracker, records := collect()
	const sent = 6000
	for i := range sent {
		tracker.take(execPacket(uint32(i/1000), "/bin/"+strconv.Itoa(i%200), nested(3, make([]byte, 2000))))
	}
	tracker.take([]byte{8, 0, messageExec, 0, 0, 0, 0, 0, 0xff})
	tracker.settle()
	counts := map[string]int64{}
	for _, record := range *records {
		var gap wire.Gap
		require.NoError(t, json.Unmarshal(record.Detail, &gap))
		counts[gap.Cause] += max(record.Count, 1)
	}
	assert.Less(t, len(*records), sent/2)
	assert.EqualValues(t, sent, counts[""]+counts[wire.GapOverBudget], "every event is in a record or in a count")
	assert.Equal(t, []int64{5, 1}, []int64{counts[wire.GapDropped], counts[wire.GapUnreadable]})
}

func TestTheSinkTakesOnePeerAndSaysWhenItLeaves(t *testing.T) {
	socket, records, ended := filepath.Join(t.TempDir(), "s"), make(chan wire.Record, 10), make(chan struct{})
	sink, err := Listen(Config{Socket: socket, Record: func(record wire.Record) { records <- record }, Ended: func() { close(ended) }})
	require.NoError(t, err)
	defer sink.Close()
	conn, err := net.Dial("unixpacket", socket)
	require.NoError(t, err)
	_, errHello := conn.Write(number(1, 1))
	_, errReply := conn.Read(make([]byte, 16))
	_, errSecond := net.Dial("unixpacket", socket)
	require.Error(t, errSecond)
	_, err = conn.Write(execPacket(0, "/bin/a"))
	require.NoError(t, errors.Join(errHello, errReply, err, conn.Close()))
	<-ended
	assert.Len(t, records, 1)
}

func TestAHostileTraceIsHeldInBoundedMemory(t *testing.T) {
	socket, ended, recorded, gaps := filepath.Join(t.TempDir(), "s"), make(chan struct{}), 0, 0
	sink, err := Listen(Config{Socket: socket, Ended: func() { close(ended) }, Record: func(record wire.Record) {
		assert.True(t, json.Valid(record.Detail))
		if recorded += len(record.Detail); record.Type == wire.RecordGap {
			gaps++
		}
	}})
	require.NoError(t, err)
	conn, err := net.Dial("unixpacket", socket)
	require.NoError(t, err)
	_, errHello := conn.Write(number(1, 1))
	_, errReply := conn.Read(make([]byte, 16))
	require.NoError(t, errors.Join(errHello, errReply))

	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before, random, large, sent := heap(), rand.NewChaCha8([32]byte{}), make([]byte, 100<<10), 0
	for i := range uint64(60_000) {
		// Each is of a process and a thread that were not seen before.
		who, noise := nested(1, number(2, i+1), number(4, i+1)), make([]byte, 1+i%64)
		_, _ = random.Read(noise)
		packets := [][]byte{
			slices.Concat([]byte{8, 0, messageExec, 0, 0, 0, 0, 0}, who, nested(2, noise)),
			slices.Concat([]byte{8, 0, messageRaw, 0, 0, 0, 0, 0}, who, nested(2), number(4, unix.SYS_EXECVE)),
			slices.Concat([]byte{8, 0, byte(i), 0}, noise),
		}
		if i%30 == 0 {
			packets = append(packets, slices.Concat([]byte{8, 0, messageExec, 0, 0, 0, 0, 0}, who, nested(2, noise, large)))
		}
		for _, packet := range packets {
			n, err := conn.Write(packet)
			require.NoError(t, err)
			sent += n
		}
	}
	sink.Drain()
	assert.Less(t, heap()-before, int64(8<<20))
	require.NoError(t, conn.Close())
	<-ended
	sink.Close()
	assert.Less(t, recorded, sent/4)
	assert.Positive(t, gaps)
}

func FuzzMessage(f *testing.F) {
	f.Add(execPacket(0, "/bin/a", nested(3, []byte("\xff"))))
	f.Add(append([]byte{8, 0, messageConnect, 0, 0, 0, 0, 0}, nested(6, []byte{10, 0, 1})...))
	f.Add(append([]byte{8, 0, messageRaw, 0, 0, 0, 0, 0}, slices.Concat(nested(2), number(4, unix.SYS_EXECVE))...))
	f.Fuzz(func(t *testing.T, packet []byte) {
		tracker, records := collect()
		tracker.take(packet)
		tracker.settle()
		for _, record := range *records {
			require.True(t, json.Valid(record.Detail))
			require.Less(t, len(record.Detail), 256<<10)
		}
	})
}
