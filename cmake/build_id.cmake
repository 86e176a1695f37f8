# Writes a hash of the FILES' contents to OUT, as the string that src/engine/engine.h declares.
foreach(path ${FILES})
  file(SHA256 ${path} digest)
  string(APPEND digests ${digest})
endforeach()
string(SHA256 id ${digests})
file(WRITE ${OUT} "const char bz_build_id[] = \"${id}\";\n")
