// The API key. It is asked for when the service wants one, and kept in memory only.
import { $, say } from "./dom.js";

let key = "";
let asking = null; // requests that are refused together share one question

export const keyHeader = () => (key ? { "X-API-Key": key } : {});

/** Resolves to whether a key was given. */
export function askForKey() {
  asking ??= new Promise((resolve) => {
    const dialog = $("key-dialog");
    say($("key-error"), key && "The service did not accept that key.");
    $("key").value = dialog.returnValue = "";
    $("key-form").onsubmit = (event) => {
      event.preventDefault();
      const typed = $("key").value.trim();
      if (!/^[!-~]+$/.test(typed)) {
        say($("key-error"), "A key has no spaces or accents. Check that only the key was copied.");
        return;
      }
      key = typed;
      dialog.close("given");
    };
    dialog.onclose = () => {
      asking = null;
      resolve(Boolean(dialog.returnValue));
    };
    dialog.showModal();
  });
  return asking;
}
