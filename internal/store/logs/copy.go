package logs

import "errors"

// A Copy stores output that was recorded elsewhere, under a limit of its own. It has no index.
type Copy struct{ quota *quota }

// NewCopy returns a Copy that keeps its files within limit bytes.
func NewCopy(limit int64) Copy {
	c := Copy{newQuota()}
	c.quota.limit = limit
	return c
}

// Append adds data to a file, and creates it if needed.
func (c Copy) Append(to File, data []byte) error {
	log, err := c.quota.open(to.Path)
	if err != nil {
		return err
	}
	_, _, err = log.write(data)
	return errors.Join(err, log.close())
}
