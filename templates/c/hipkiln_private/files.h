/* Finds a code object, and reads it if it is the file that was built. */
#pragma once

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "code_objects.h"

#define HIPKILN_REMEDY_ "restore the library that this program was built with, or rebuild both"

__attribute__((format(printf, 3, 4))) static inline hipkiln_status hipkiln_fail_(
    hipkiln_error* error, hipkiln_status status, const char* format, ...) {
  va_list values;
  va_start(values, format);
  if (error) vsnprintf(error->message, sizeof error->message, format, values);
  va_end(values);
  return status;
}

static inline hipkiln_status hipkiln_no_memory_(hipkiln_error* error) {
  return hipkiln_fail_(error, HIPKILN_OUT_OF_MEMORY, "the host is out of memory");
}

/* A path within a folder, or null if memory ran out. The caller frees it. */
static inline char* hipkiln_join_(const char* folder, const char* path) {
  const size_t bytes = strlen(folder) + strlen(path) + 2;
  char* joined = (char*)malloc(bytes);
  if (joined) snprintf(joined, bytes, "%s%s%s", folder, *folder ? "/" : "", path);
  return joined;
}

static inline int hipkiln_compare_(const void* instance, const void* object) {
  return strcmp((const char*)instance, ((const hipkiln_code_object_*)object)->instance);
}

static inline const hipkiln_code_object_* hipkiln_find_(const char* instance) {
  return (const hipkiln_code_object_*)bsearch(instance, HIPKILN_CODE_OBJECTS_,
                                              HIPKILN_CODE_OBJECT_COUNT_,
                                              sizeof(hipkiln_code_object_), hipkiln_compare_);
}

/* zlib's, without linking to it. */
static inline uint32_t hipkiln_crc32_(const uint8_t* data, size_t bytes) {
  uint32_t crc = UINT32_MAX;
  for (size_t i = 0; i < bytes; ++i) {
    crc ^= data[i];
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc & 1 ? 0xedb88320u : 0);
  }
  return ~crc;
}

/* `image` has room for one byte more than the code object, which shows a file that is too long. */
static inline hipkiln_status hipkiln_read_(const char* folder, const hipkiln_code_object_* object,
                                           uint8_t* image, hipkiln_error* error) {
  char* path = hipkiln_join_(folder, object->path);
  if (!path) return hipkiln_no_memory_(error);
  hipkiln_status status = HIPKILN_OK;
  FILE* file = fopen(path, "rbe");
  if (!file) {
    status = hipkiln_fail_(error, HIPKILN_BAD_LIBRARY, "cannot read %s: %s; " HIPKILN_REMEDY_, path,
                           strerror(errno));
  } else {
    const size_t bytes = fread(image, 1, object->bytes + 1, file);
    fclose(file);
    if (bytes != object->bytes || hipkiln_crc32_(image, bytes) != object->crc32) {
      status = hipkiln_fail_(error, HIPKILN_BAD_LIBRARY,
                             "%s is not the file that was built; " HIPKILN_REMEDY_, path);
    }
  }
  free(path);
  return status;
}
