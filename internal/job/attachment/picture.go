package attachment

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"image/jpeg"
	"image/png"
	"sync"

	"github.com/kovidgoyal/imaging" // It also registers GIF, WebP, BMP and TIFF.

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

// preparePicture returns an upright, opaque PNG or JPEG. Of an animation or of many pages, it has the first.
func preparePicture(mediaType string, data []byte) (_ llm.Attachment, err error) {
	decoding.Lock()
	defer decoding.Unlock()
	defer func() {
		if cause := recover(); cause != nil { // A cell may have made the bytes, and must not be able to crash the worker.
			err = fmt.Errorf("it cannot be read: %v", cause)
		}
	}()
	picture, err := decode(data)
	if err != nil {
		return llm.Attachment{}, err
	}
	exif := exifOf(mediaType, data) // It may also say where a photograph was taken, so it is never passed on.
	if (mediaType == "image/png" || mediaType == "image/jpeg") && exif == nil && len(data) <= maxPictureBytes && isPlain(picture) {
		return described(picture, mediaType, data), nil
	}
	picture = onWhite(imaging.Fit(picture, maxSide, maxSide, imaging.CatmullRom))
	if turn, ok := upright[orientation(exif)]; ok {
		picture = turn(picture)
	}

	var encoded bytes.Buffer
	if mediaType != "image/jpeg" { // Text and lines stay sharp.
		if err := png.Encode(&encoded, picture); err == nil && encoded.Len() <= maxPictureBytes {
			return described(picture, "image/png", encoded.Bytes()), nil
		}
	}
	for quality := 85; ; quality /= 2 {
		encoded.Reset()
		if err := jpeg.Encode(&encoded, picture, &jpeg.Options{Quality: quality}); err != nil || encoded.Len() <= maxPictureBytes {
			return described(picture, "image/jpeg", encoded.Bytes()), err
		}
	}
}

func described(picture image.Image, mediaType string, data []byte) llm.Attachment {
	return llm.Attachment{MediaType: mediaType, Width: picture.Bounds().Dx(), Height: picture.Bounds().Dy(), Data: data}
}

// decode looks at the size first, since a small file can claim any.
func decode(data []byte) (image.Image, error) {
	config, _, err := image.DecodeConfig(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("it cannot be read: %w", err)
	}
	if pixels := float64(config.Width) * float64(config.Height); pixels == 0 || pixels > maxPixels {
		return nil, fmt.Errorf("it is %d by %d pixels, and the limit is %.0f million in all", config.Width, config.Height, maxPixels/1e6)
	}
	picture, _, err := image.Decode(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("it cannot be read: %w", err)
	}
	return picture, nil
}

// isPlain reports whether every server takes a picture as it is, and sees in it what a person does. Some
// clip 16 bits to white, and some drop transparency, which leaves a chart's black text on black.
func isPlain(picture image.Image) bool {
	switch picture.(type) {
	case *image.Gray16, *image.RGBA64, *image.NRGBA64, *image.CMYK:
		return false
	}
	return max(picture.Bounds().Dx(), picture.Bounds().Dy()) <= maxSide && imaging.IsOpaque(picture)
}

// onWhite returns a picture as it looks on paper, with 8 bits to a colour.
func onWhite(picture image.Image) image.Image {
	paper := image.NewRGBA(image.Rectangle{Max: picture.Bounds().Size()})
	draw.Draw(paper, paper.Rect, image.NewUniform(color.White), image.Point{}, draw.Src)
	draw.Draw(paper, paper.Rect, picture, picture.Bounds().Min, draw.Over)
	return paper
}

// A camera stores its picture as the sensor saw it, and notes in Exif which way is up. The imaging package
// can read that too, but it refuses a picture whose Exif is damaged, and never ends on Exif that has a cycle.

// exifOf returns a file from the start of its Exif, which has the layout of a TIFF, or nil if it has none.
func exifOf(mediaType string, data []byte) (exif []byte) {
	const mark = "Exif\x00\x00"
	switch mediaType {
	case "image/tiff":
		exif = data
	case "image/jpeg":
		_, exif, _ = bytes.Cut(data, []byte(mark))
	case "image/png":
		_, exif, _ = bytes.Cut(data, []byte("eXIf"))
	case "image/webp":
		_, chunk, _ := bytes.Cut(data, []byte("EXIF"))
		exif = bytes.TrimPrefix(chunk[min(len(chunk), 4):], []byte(mark)) // The chunk's length comes first.
	}
	return exif
}

// orientation returns Exif's number for which way is up, or 0 if it has none.
func orientation(exif []byte) uint16 {
	const headerBytes, entryBytes, tag = 8, 12, 0x0112
	if len(exif) < headerBytes {
		return 0
	}
	var order binary.ByteOrder = binary.BigEndian
	if exif[0] == 'I' {
		order = binary.LittleEndian
	}
	directory := exif[min(int64(order.Uint32(exif[4:])), int64(len(exif)-2)):]
	count, entries := order.Uint16(directory), directory[2:]
	for ; count > 0 && len(entries) >= entryBytes; count, entries = count-1, entries[entryBytes:] {
		if order.Uint16(entries) == tag {
			return order.Uint16(entries[8:])
		}
	}
	return 0
}

// upright has the transform that undoes each of Exif's orientations.
var upright = map[uint16]func(image.Image) image.Image{
	2: imaging.FlipH, 3: imaging.Rotate180, 4: imaging.FlipV,
	5: imaging.Transpose, 6: imaging.Rotate270, 7: imaging.Transverse, 8: imaging.Rotate90,
}
