// Typed arrays to and from the API's `npy` form: base64 of a NumPy file.

const TYPES = {
  "|u1": Uint8Array,
  "|i1": Int8Array,
  "<u2": Uint16Array,
  "<i2": Int16Array,
  "<i4": Int32Array,
  "<f4": Float32Array,
  "<f8": Float64Array,
};
// The magic string, the version and the two bytes of the header's length.
const PREAMBLE_BYTES = 10;

export function toNpy(values, shape = [values.length]) {
  const type = Object.keys(TYPES).find((name) => values instanceof TYPES[name]);
  const header = `{'descr': '${type}', 'fortran_order': False, 'shape': (${shape.join(", ")},), }`.padEnd(117) + "\n";
  const bytes = new Uint8Array(values.buffer, values.byteOffset, values.byteLength);
  let file = `\x93NUMPY\x01\x00${String.fromCharCode(header.length)}\x00${header}`;
  for (let start = 0; start < bytes.length; start += 8192) {
    file += String.fromCharCode.apply(null, bytes.subarray(start, start + 8192));
  }
  return { npy: btoa(file) };
}

/** The values, flat and row by row. */
export function fromNpy({ npy }) {
  const file = atob(npy);
  const start = PREAMBLE_BYTES + file.charCodeAt(8) + 256 * file.charCodeAt(9);
  const [, type] = file.slice(PREAMBLE_BYTES, start).match(/'descr': '(.+?)'/);
  const bytes = new Uint8Array(file.length - start);
  for (let index = 0; index < bytes.length; index++) bytes[index] = file.charCodeAt(start + index);
  return new TYPES[type](bytes.buffer);
}
