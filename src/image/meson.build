image_lib = static_library(
  'image',
  files('file.c', 'jpeg.c', 'orientation.c', 'pixels.c', 'png.c', 'resample.c', 'webp.c', 'webp_codes.c'),
  dependencies: [core_dep, dependency('libjpeg'), dependency('spng'), dependency('libwebp')],
  override_options: strict,
)
image_dep = declare_dependency(link_with: image_lib, dependencies: core_dep)
