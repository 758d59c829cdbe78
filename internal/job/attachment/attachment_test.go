package attachment_test

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"image"
	"image/color"
	"image/draw"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kovidgoyal/imaging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dormouse/dormouse/internal/job/attachment"
	"github.com/dormouse/dormouse/llm"
	"github.com/dormouse/dormouse/store"
)

// marked paints a picture's background, and its top left quarter black.
func marked(picture draw.Image, background color.Color) image.Image {
	all := picture.Bounds()
	draw.Draw(picture, all, image.NewUniform(background), image.Point{}, draw.Src)
	draw.Draw(picture, image.Rectangle{Min: all.Min, Max: all.Min.Add(all.Size().Div(2))}, image.Black, image.Point{}, draw.Src)
	return picture
}

func card(width, height int) image.Image {
	return marked(image.NewRGBA(image.Rect(0, 0, width, height)), color.White)
}

// darkCorners says what a server sees that drops transparency.
func darkCorners(picture image.Image) (dark []string) {
	last := picture.Bounds().Max.Sub(image.Pt(1, 1))
	for name, at := range map[string]image.Point{"top left": {}, "top right": {X: last.X}, "bottom left": {Y: last.Y}, "bottom right": last} {
		if red, _, _, _ := picture.At(at.X, at.Y).RGBA(); red < 0x8000 {
			dark = append(dark, name)
		}
	}
	return dark
}

func encode(t *testing.T, picture image.Image, format imaging.Format) []byte {
	t.Helper()
	var data bytes.Buffer
	require.NoError(t, imaging.Encode(&data, picture, format))
	return data.Bytes()
}

// exif has one directory, which notes an orientation and is followed by the one at next.
func exif(order binary.AppendByteOrder, orientation uint16, next uint32) []byte {
	data := []byte("MM\x00*")
	if order == binary.LittleEndian {
		data = []byte("II*\x00")
	}
	data = order.AppendUint16(order.AppendUint32(data, 8), 1)
	data = order.AppendUint32(order.AppendUint16(order.AppendUint16(data, 0x0112), 3), 1)
	return order.AppendUint32(order.AppendUint16(order.AppendUint16(data, orientation), 0), next)
}

func jpegWith(t *testing.T, exif []byte) []byte {
	t.Helper()
	segment := append(binary.BigEndian.AppendUint16([]byte{0xff, 0xe1}, uint16(len(exif)+8)), "Exif\x00\x00"...)
	return slices.Insert(encode(t, card(64, 32), imaging.JPEG), 2, append(segment, exif...)...)
}

func pngChunk(kind string, data []byte) []byte {
	body := append([]byte(kind), data...)
	return binary.BigEndian.AppendUint32(append(binary.BigEndian.AppendUint32(nil, uint32(len(data))), body...), crc32.ChecksumIEEE(body))
}

// prepare requires that the attachment describes its own data.
func prepare(t *testing.T, data []byte) (llm.Attachment, image.Image) {
	t.Helper()
	a, err := attachment.Prepare("name", data)
	require.NoError(t, err)
	picture, format, err := image.Decode(bytes.NewReader(a.Data))
	require.NoError(t, err)
	require.Equal(t, llm.Attachment{
		Name: "name", MediaType: "image/" + format, SHA256: store.BlobHash(a.Data), Size: int64(len(a.Data)),
		Width: picture.Bounds().Dx(), Height: picture.Bounds().Dy(), Data: a.Data,
	}, a)
	return a, picture
}

func TestEveryKindOfPictureIsSeenAsAPersonSeesIt(t *testing.T) {
	t.Parallel()
	small := image.Rect(0, 0, 64, 32)
	const afterHeader = 33
	for name, tt := range map[string]struct {
		data      []byte
		want      string
		dark      string
		untouched bool
	}{
		"PNG":              {data: encode(t, card(64, 32), imaging.PNG), want: "image/png 64x32", untouched: true},
		"JPEG":             {data: encode(t, card(64, 32), imaging.JPEG), want: "image/jpeg 64x32", untouched: true},
		"GIF":              {data: encode(t, card(64, 32), imaging.GIF), want: "image/png 64x32"},
		"BMP":              {data: encode(t, card(64, 32), imaging.BMP), want: "image/png 64x32"},
		"TIFF":             {data: encode(t, card(64, 32), imaging.TIFF), want: "image/png 64x32"},
		"wide":             {data: encode(t, card(4000, 100), imaging.PNG), want: "image/png 2000x50"},
		"tall":             {data: encode(t, card(100, 2500), imaging.JPEG), want: "image/jpeg 80x2000"},
		"transparent":      {data: encode(t, marked(image.NewNRGBA(small), color.Transparent), imaging.PNG), want: "image/png 64x32"},
		"16-bit grey":      {data: encode(t, marked(image.NewGray16(small), color.White), imaging.PNG), want: "image/png 64x32"},
		"16-bit and clear": {data: encode(t, marked(image.NewNRGBA64(small), color.Transparent), imaging.PNG), want: "image/png 64x32"},
		"mirrored":         {data: jpegWith(t, exif(binary.BigEndian, 2, 0)), want: "image/jpeg 64x32", dark: "top right"},
		"upside down":      {data: jpegWith(t, exif(binary.BigEndian, 3, 0)), want: "image/jpeg 64x32", dark: "bottom right"},
		"flipped":          {data: jpegWith(t, exif(binary.BigEndian, 4, 0)), want: "image/jpeg 64x32", dark: "bottom left"},
		"transposed":       {data: jpegWith(t, exif(binary.BigEndian, 5, 0)), want: "image/jpeg 32x64"},
		"on its left":      {data: jpegWith(t, exif(binary.LittleEndian, 6, 0)), want: "image/jpeg 32x64", dark: "top right"},
		"transversed":      {data: jpegWith(t, exif(binary.BigEndian, 7, 0)), want: "image/jpeg 32x64", dark: "bottom right"},
		"on its right":     {data: jpegWith(t, exif(binary.BigEndian, 8, 0)), want: "image/jpeg 32x64", dark: "bottom left"},
		"Exif in a cycle":  {data: jpegWith(t, exif(binary.BigEndian, 1, 8)), want: "image/jpeg 64x32"},
		"damaged Exif":     {data: jpegWith(t, []byte("MM\x00*\xff\xff\xff\xff")), want: "image/jpeg 64x32"},
		"PNG on its left": {
			data: slices.Insert(encode(t, card(64, 32), imaging.PNG), afterHeader, pngChunk("eXIf", exif(binary.BigEndian, 6, 0))...),
			want: "image/png 32x64", dark: "top right",
		},
	} {
		t.Run(name, func(t *testing.T) {
			a, picture := prepare(t, tt.data)
			assert.Equal(t, tt.want, fmt.Sprintf("%s %dx%d", a.MediaType, a.Width, a.Height))
			assert.Equal(t, []string{cmp.Or(tt.dark, "top left")}, darkCorners(picture))
			assert.NotRegexp(t, "16|64", fmt.Sprintf("%T", picture), "it has 8 bits to a colour")
			assert.Equal(t, tt.untouched, bytes.Equal(tt.data, a.Data))
			assert.NotRegexp(t, "Exif|eXIf", string(a.Data))
		})
	}
}

func TestPicturesAtTheExtremesStillFit(t *testing.T) {
	t.Parallel()
	noise := image.NewRGBA(image.Rect(0, 0, 1100, 1100))
	random := rand.New(rand.NewPCG(1, 2))
	for i := range noise.Pix {
		noise.Pix[i] = 255
		if i%4 != 3 {
			noise.Pix[i] = byte(random.Uint32())
		}
	}
	dot, err := base64.StdEncoding.DecodeString("UklGRhoAAABXRUJQVlA4TA0AAAAvAAAAEAcQERGIiP4HAA==") // Go writes no WebP.
	require.NoError(t, err)
	for want, data := range map[string][]byte{
		"image/jpeg 1100x1100": encode(t, noise, imaging.PNG),
		"image/png 2000x1":     encode(t, card(9000, 1), imaging.PNG),
		"image/png 1x1":        dot,
	} {
		a, _ := prepare(t, data)
		assert.Equal(t, want, fmt.Sprintf("%s %dx%d", a.MediaType, a.Width, a.Height))
		assert.LessOrEqual(t, len(a.Data), 3<<20)
	}
}

func pdf(pages int) []byte {
	return fmt.Appendf(nil, "%%PDF-1.4\n1 0 obj <</Type /Outlines /Count 900>>\n2 0 obj <</Count %d /Type /Pages>>\n%%%%EOF", pages)
}

func TestPDFGoesAsItIsWithItsPagesCounted(t *testing.T) {
	a, err := attachment.Prepare("a.pdf", pdf(7))
	require.NoError(t, err)
	assert.Equal(t, llm.PDF, a.MediaType)
	assert.Equal(t, 7, a.Pages)
	assert.Equal(t, pdf(7), a.Data)
}

func TestWhatCannotBeShownSaysWhy(t *testing.T) {
	t.Parallel()
	whole := encode(t, card(64, 32), imaging.PNG)
	vast := slices.Concat(whole[:8], pngChunk("IHDR", []byte("\x00\x01\x00\x00\x00\x01\x00\x00\x08\x02\x00\x00\x00")), whole[33:])
	for want, data := range map[string][]byte{
		"it is empty":            nil,
		"it is no PNG":           []byte("BMI,height\n22,180\n"),
		"it cannot be read":      whole[:len(whole)/2],
		"65536 by 65536 pixels":  vast,
		"the limit of 64 MiB":    slices.Concat(whole, make([]byte, attachment.MaxFileBytes)),
		"it has 101 pages":       pdf(101),
		"limit of 20 MiB for a ": append(pdf(1), strings.Repeat(" ", 20<<20)...),
	} {
		_, err := attachment.Prepare("name", data)
		assert.ErrorContains(t, err, want)
	}
}
