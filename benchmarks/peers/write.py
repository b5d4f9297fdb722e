"""Each peer's way to centre-crop a folder: python write.py PEER SOURCE OUTPUT SIZE ENCODING THREADS

Raw rows go into one file, and JPEGs (quality 95) into a file each. No peer is made to sync.
"""

import io
import os
import sys
from concurrent.futures import ThreadPoolExecutor

peer, source, output, size, encoding, threads = sys.argv[1:]
size, threads, raw = int(size), int(threads), encoding == "raw"
paths = sorted(os.path.join(source, name) for name in os.listdir(source))
gray = paths[0].endswith("_blue.png")


def opencv(tuned):
    """Tuned, it decodes a JPEG at the smallest of OpenCV's scales that covers the output."""
    import cv2
    from PIL import Image

    cv2.setNumThreads(1)
    reduced = {
        8: cv2.IMREAD_REDUCED_COLOR_8,
        4: cv2.IMREAD_REDUCED_COLOR_4,
        2: cv2.IMREAD_REDUCED_COLOR_2,
    }

    def flag(path):
        if tuned and path.endswith(".jpg"):
            with Image.open(path) as header:
                room = min(header.size) / size
            return next((reduced[k] for k in reduced if room >= k), cv2.IMREAD_COLOR)
        return cv2.IMREAD_GRAYSCALE if gray else cv2.IMREAD_COLOR

    def one(path):
        image = cv2.imread(path, flag(path))
        height, width = image.shape[:2]
        side = min(height, width)
        top, left = (height - side) // 2, (width - side) // 2
        square = image[top : top + side, left : left + side]
        small = cv2.resize(square, (size, size), interpolation=cv2.INTER_AREA)
        if not raw:
            return cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 95])[1]
        return small if gray else cv2.cvtColor(small, cv2.COLOR_BGR2RGB)

    return ThreadPoolExecutor(threads).map(one, paths)


def libvips():
    os.environ["VIPS_CONCURRENCY"] = "1"
    import pyvips

    pyvips.cache_set_max(0)

    def one(path):
        small = pyvips.Image.thumbnail(path, size, height=size, crop="centre")
        if raw:
            return small.write_to_memory()
        return small.jpegsave_buffer(Q=95, subsample_mode="on", keep="none")

    return ThreadPoolExecutor(threads).map(one, paths)


def dali():
    import cv2
    from nvidia.dali import fn, pipeline_def, types

    cv2.setNumThreads(1)

    @pipeline_def(batch_size=50, num_threads=threads, device_id=None)
    def pipeline():
        files, _ = fn.readers.file(files=paths)
        images = fn.decoders.image(files, output_type=types.GRAY if gray else types.RGB)
        return fn.resize_crop_mirror(images, resize_shorter=size, crop=(size, size))

    pipe = pipeline()
    pipe.build()
    for start in range(0, len(paths), 50):
        for image in pipe.run()[0].as_array()[: len(paths) - start]:
            yield image if raw else cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 95])[1]


def pillow_draft():
    """`draft` makes Pillow shrink a JPEG as it decodes."""
    from PIL import Image, ImageOps

    def one(path):
        image = Image.open(path)
        image.draft(None, (size, size))
        small = ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC)
        if raw:
            return small.tobytes()
        small.save(buffer := io.BytesIO(), "JPEG", quality=95)
        return buffer.getvalue()

    return ThreadPoolExecutor(threads).map(one, paths)


results = {
    "opencv": lambda: opencv(tuned=False),
    "opencv-tuned": lambda: opencv(tuned=True),
    "libvips": libvips,
    "dali": dali,
    "pillow-draft": pillow_draft,
}[peer]()
if raw:
    with open(output, "wb") as file:
        file.writelines(results)
else:
    os.mkdir(output)
    for index, data in enumerate(results):
        with open(os.path.join(output, f"{index}.jpg"), "wb") as file:
            file.write(data)
