# Writes the FILES to OUT as the TABLE of that name: see src/base/file.h.
set(text "#include \"base/file.h\"\nconst bz_embedded_file ${TABLE}[] = {\n")
foreach(path ${FILES})
  get_filename_component(name ${path} NAME)
  file(READ ${path} hex HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${hex}")
  string(APPEND text "{\"${name}\", \"${bytes}\"},\n")
endforeach()
file(WRITE ${OUT} "${text}{0}};\n")
