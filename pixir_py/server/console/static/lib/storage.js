// What outlasts a reload of the tab: small values in its session storage, and chosen files in IndexedDB.
import { randomId, shared } from "./ui.js";

const FILE_MILLISECONDS = 86_400_000;
const keyOf = (name) => `pixir:${location.pathname}:${name}`;

const values = new Map();

// The object of this name, which `change` updates and stores. It is `shared`, and takes no room while it equals `initial`.
export function stored(name, initial) {
  if (!values.has(name)) values.set(name, openValue(name, initial));
  return values.get(name);
}

function openValue(name, initial) {
  const value = shared({ ...initial, ...JSON.parse(sessionStorage.getItem(keyOf(name))) });
  function change(fields) {
    value.set({ ...value.get(), ...fields });
    const text = JSON.stringify(value.get());
    try {
      if (text === JSON.stringify(initial)) sessionStorage.removeItem(keyOf(name));
      else sessionStorage.setItem(keyOf(name), text);
    } catch {
      // The storage is full. The value stays in this page until a reload.
    }
  }
  function rename(newName) {
    sessionStorage.removeItem(keyOf(name));
    values.set(newName, values.get(name)).delete(name);
    name = newName;
    change({});
  }
  return { get: value.get, use: value.use, change, rename, clear: () => change(initial) };
}

// A file's id begins with the time at which it was chosen, so that those of closed tabs can be dropped by age.
const files = new Map();
const database = new Promise((resolve, reject) => {
  const opening = indexedDB.open(keyOf("files"));
  opening.onupgradeneeded = () => opening.result.createObjectStore("files");
  opening.onsuccess = () => resolve(opening.result);
  opening.onerror = reject;
});

// Gives `undefined` if the browser has no room or allows no database. The files then last until a reload.
async function withFiles(act) {
  try {
    const request = act((await database).transaction("files", "readwrite").objectStore("files"));
    return await new Promise((onsuccess, onerror) => Object.assign(request, { onsuccess, onerror })).then(
      () => request.result,
    );
  } catch {
    return undefined;
  }
}

// Returns the `id` and `name` that stand for the file in a stored value.
export function keepFile(blob, name) {
  const id = `${Date.now()}-${randomId()}`;
  files.set(id, blob);
  withFiles((store) => store.put(blob, id));
  return { id, name };
}

export const findFile = async ({ id }) => files.get(id) ?? withFiles((store) => store.get(id));
export const dropFile = ({ id }) => (files.delete(id), withFiles((store) => store.delete(id)));
export const dropStoredFiles = () => withFiles((store) => store.clear());

withFiles((store) => store.delete(IDBKeyRange.upperBound(`${Date.now() - FILE_MILLISECONDS}`)));
