"use strict";
// Sending a form: once for a double click, and with a valid CSRF token after a login in another tab.
{
  const DOUBLE_CLICK_MS = 700;
  const cookieName = document.currentScript.dataset.cookie;
  const secret = () => document.cookie.split("; ").find((pair) => pair.startsWith(`${cookieName}=`))?.split("=")[1];
  const original = secret();
  let isReplaced = false;

  // A login replaces the secret. Django checks a form's last token, and the first still identifies the page.
  function renewTokens() {
    const fields = { type: "hidden", name: "csrfmiddlewaretoken", value: secret() };
    isReplaced ||= fields.value !== original;
    if (!fields.value || !isReplaced) return;
    // Each form is looked at each time, since a live region that is redrawn has only the first token again.
    for (const form of document.forms) {
      const token = [...form.querySelectorAll("[name=csrfmiddlewaretoken]")].at(-1);
      if (token && token.value !== fields.value) form.append(Object.assign(document.createElement("input"), fields));
    }
  }

  // The server ignores a repeat too, but the browser would drop the first answer, which may hold a token's key.
  let last = {};
  addEventListener("submit", (event) => {
    if (event.defaultPrevented || event.target.method !== "post") return;
    if (event.submitter === last.submitter && event.timeStamp - last.timeStamp < DOUBLE_CLICK_MS) event.preventDefault();
    last = event;
    renewTokens();
  });
  addEventListener("input", renewTokens);

  // A page that Back restores from memory has a token that may have been used, so its buttons would do nothing.
  addEventListener("pageshow", (event) => event.persisted && location.reload());
}
