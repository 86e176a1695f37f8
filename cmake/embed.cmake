# Writes the FILES to OUT as the table that src/cuda/compile.h declares.
set(text "#include \"cuda/compile.h\"\nconst bz_cuda_file bz_cuda_files[] = {\n")
foreach(path ${FILES})
  get_filename_component(name ${path} NAME)
  file(READ ${path} hex HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${hex}")
  string(APPEND text "{\"${name}\", \"${bytes}\"},\n")
endforeach()
file(WRITE ${OUT} "${text}{0}};\n")
