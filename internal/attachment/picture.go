package attachment

import (
	"bytes"
	"fmt"
	"image"
	"image/color"
	"sync"

	"github.com/kovidgoyal/imaging"

	"github.com/dormouse/dormouse/llm"
)

const (
	// Every provider takes a picture within these, however many come with it. A session may change its
	// provider, so a picture is scaled once, for all of them.
	maxSide         = 2000
	maxPictureBytes = 3 << 20

	maxPixels = 210e6
)

// decoding lets one picture at a time be in memory whole, which can take a gigabyte.
var decoding sync.Mutex

func preparePicture(mediaType string, data []byte) (llm.Attachment, error) {
	decoding.Lock()
	defer decoding.Unlock()
	// A camera stores its picture as the sensor saw it, and notes in Exif which way is up.
	hasExif := mediaType == "image/jpeg" && bytes.Contains(data[:min(len(data), 1<<16)], []byte("Exif\x00"))
	picture, err := decode(data, hasExif)
	if err != nil {
		return llm.Attachment{}, err
	}
	size := picture.Bounds().Size()
	if (mediaType == "image/png" || mediaType == "image/jpeg") && !hasExif && max(size.X, size.Y) <= maxSide && len(data) <= maxPictureBytes {
		return llm.Attachment{MediaType: mediaType, Width: size.X, Height: size.Y, Data: data}, nil
	}

	picture = imaging.Fit(picture, maxSide, maxSide, imaging.CatmullRom)
	size = picture.Bounds().Size()
	var encoded bytes.Buffer
	if mediaType != "image/jpeg" { // Text and lines stay sharp.
		if err := imaging.Encode(&encoded, picture, imaging.PNG); err == nil && encoded.Len() <= maxPictureBytes {
			return llm.Attachment{MediaType: "image/png", Width: size.X, Height: size.Y, Data: encoded.Bytes()}, nil
		}
	}
	picture = imaging.OverlayCenter(imaging.New(size.X, size.Y, color.White), picture, 1) // JPEG has nothing transparent.
	for quality := 85; ; quality /= 2 {
		encoded.Reset()
		if err := imaging.Encode(&encoded, picture, imaging.JPEG, imaging.JPEGQuality(quality)); err != nil || encoded.Len() <= maxPictureBytes {
			return llm.Attachment{MediaType: "image/jpeg", Width: size.X, Height: size.Y, Data: encoded.Bytes()}, err
		}
	}
}

// decode gives the first frame of an animation.
func decode(data []byte, hasExif bool) (picture image.Image, err error) {
	defer func() {
		if cause := recover(); cause != nil { // The bytes are a cell's, and no picture is worth the worker.
			err = fmt.Errorf("it cannot be read: %v", cause)
		}
	}()
	config, _, err := image.DecodeConfig(bytes.NewReader(data))
	switch pixels := float64(config.Width) * float64(config.Height); {
	case err != nil:
	case pixels == 0 || pixels > maxPixels:
		return nil, fmt.Errorf("it is %d by %d pixels, and the limit is %.0f million in all", config.Width, config.Height, maxPixels/1e6)
	case hasExif:
		picture, err = imaging.Decode(bytes.NewReader(data), imaging.Backends(imaging.GO_IMAGE))
	default:
		picture, _, err = image.Decode(bytes.NewReader(data))
	}
	if err != nil {
		return nil, fmt.Errorf("it cannot be read: %w", err)
	}
	return picture, nil
}
