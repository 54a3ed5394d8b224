package remote

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/corral-ml/corral/scheduler"
	"github.com/corral-ml/corral/spec"
)

// A replica prints a numbered frame for each line of its output. Frames are readable in the scheduler's own tools,
// the quoting keeps every byte, and the numbers show a gap. This is a stored format.
const frameFormat = "%d attempt %d rank %d %s %q\n"

// droppedSuffix follows the stream's name in a frame whose text is a notice that the replica dropped some output.
const droppedSuffix = "-dropped"

// A timedOutput is a frame or a notice, with the time by which it is ordered among the others.
type timedOutput struct {
	at time.Time
	scheduler.Output
}

// parseFrame reads a line of a log: a timestamp, a space and a frame. The frame's source gets its role and replica
// from the log. It returns false for any other line, such as the agent's own or one that is torn.
func parseFrame(line string, log Log) (number int, frame timedOutput, ok bool) {
	words := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 8)
	if len(words) < 8 || words[2] != "attempt" || words[4] != "rank" {
		return 0, frame, false
	}
	var errs [5]error
	var data string
	frame.Source = scheduler.Source{Role: log.Role, Replica: log.Replica, Stream: spec.Stream(words[6])}
	frame.at, errs[0] = time.Parse(time.RFC3339Nano, words[0])
	number, errs[1] = strconv.Atoi(words[1])
	frame.Source.Attempt, errs[2] = strconv.Atoi(words[3])
	frame.Source.Rank, errs[3] = strconv.Atoi(words[5])
	data, errs[4] = strconv.Unquote(words[7])
	frame.Data = []byte(data)
	return number, frame, errors.Join(errs[:]...) == nil
}
