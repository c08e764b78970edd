"use strict";
// Keeps what was typed in a form for as long as the tab is open, and puts it back after Back, a reload or a login.
{
  const notice = document.getElementById("ob-restored");
  const root = notice.parentElement;
  const SENT = "onbeat sent";
  const touched = new WeakSet();
  const forms = () => [...root.querySelectorAll("form[method=post]:not([data-bulk], #changelist-form)")];
  const fieldsOf = (form) => [...form.querySelectorAll("[name]:not(button, [type=password], [name^=csrf], .filtered[id$=_from])")];
  // Django's pair of boxes, as for a user's groups, sends all that the second one holds, selected or not.
  const chosenIn = (field) => window.SelectBox?.cache[field.id];
  const isTick = (field) => ["checkbox", "radio"].includes(field.type);
  const idOf = (field) => (isTick(field) ? `${field.name}=${field.value}` : field.name);

  // A bulk action's form has no address of its own: it is the answer to a POST of its list.
  const hiddenIn = (form, name) => form.querySelector(`[type=hidden][name=${name}]`)?.value;
  const isBulk = (form) => Boolean(hiddenIn(form, "action"));

  // Drafts are keyed by the form's address, where a login leads back to. Each approval of a run has a form there, and
  // so has each bulk action on each set of rows.
  function keyOf(form) {
    const { pathname, search } = new URL(form.getAttribute("action") ?? "", location.href);
    const subject = ["step", "action", "_selected_action"].map((name) => hiddenIn(form, name));
    return ["onbeat draft", notice.dataset.user, pathname + search, ...subject].join(" ");
  }

  function valueOf(field) {
    const options = chosenIn(field) ?? field.selectedOptions;
    if (options) return [...options].map((option) => [option.value, option.text]);
    return isTick(field) ? field.checked : field.value;
  }

  // By each field's id, the values of the fields that have it, in order.
  function read(form) {
    const values = {};
    for (const field of fieldsOf(form)) (values[idOf(field)] ??= []).push(valueOf(field));
    return JSON.stringify(values);
  }

  function write(field, value) {
    if (JSON.stringify(value) === JSON.stringify(valueOf(field))) return;
    if (chosenIn(field)) {
      const offered = document.getElementById(field.id.replace(/_to$/, "_from"));
      SelectBox.move_all(field.id, offered.id);
      for (const option of offered) option.selected = value.some(([key]) => key === option.value);
      SelectBox.move(offered.id, field.id);
    } else if (field.matches("select")) {
      // A picker holds only the options that were chosen.
      const missing = value.filter(([key]) => ![...field].some((option) => option.value === key));
      for (const [key, text] of missing) field.add(new Option(text, key));
      for (const option of field) option.selected = value.some(([key]) => key === option.value);
    } else field[isTick(field) ? "checked" : "value"] = value;
    if (field.name.endsWith("-DELETE")) field.closest(".ob-entry").hidden = Boolean(value);
    field.closest("details")?.setAttribute("open", "");
    for (const type of ["change", "input"]) field.dispatchEvent(new Event(type, { bubbles: true }));
  }

  function restore(form, draft) {
    const values = JSON.parse(draft);
    for (const button of form.querySelectorAll("[data-add]")) {
      const total = form.elements[`${button.dataset.add}-TOTAL_FORMS`];
      while (Number(total.value) < Number(values[total.name]?.[0])) button.click();
    }
    const fill = () => {
      for (const field of fieldsOf(form)) if (values[idOf(field)]?.length) write(field, values[idOf(field)].shift());
    };
    fill();
    // Some fields are added later, such as those for the parameters of a report that the draft has just restored.
    new MutationObserver(fill).observe(form, { childList: true, subtree: true });
    notice.hidden = false;
    notice.querySelector("button").addEventListener("click", () => {
      touched.delete(form);
      sessionStorage.removeItem(keyOf(form));
      location.reload();
    });
  }

  for (const type of ["input", "click", "keydown"]) {
    root.addEventListener(type, ({ target }) => target.closest("form") && touched.add(target.closest("form")));
  }
  root.addEventListener("submit", ({ target, defaultPrevented }) => {
    if (!defaultPrevented) sessionStorage.setItem(SENT, keyOf(target));
  });
  addEventListener("pagehide", () => {
    for (const form of forms()) {
      if (touched.has(form) && form.querySelector("textarea, select, input:not([type=hidden])")) {
        sessionStorage.setItem(keyOf(form), read(form));
      }
    }
  });

  // The admin's pickers are ready only once the page has loaded.
  addEventListener("load", () => {
    const sent = sessionStorage.getItem(SENT);
    const succeeded = document.querySelector(".messagelist .success");
    const returned = ["back_forward", "reload"].includes(performance.getEntriesByType("navigation")[0]?.type);
    sessionStorage.removeItem(SENT);
    // Once an edit is saved, its draft would only look like somebody else's change, and a bulk action's like one to do.
    const { seen, action } = JSON.parse(sessionStorage.getItem(sent)) ?? {};
    if (succeeded && (seen?.[0] || action)) sessionStorage.removeItem(sent);
    for (const form of forms()) {
      const draft = sessionStorage.getItem(keyOf(form));
      // Neither Back nor a login can reopen a bulk action's form, so its draft waits until it is asked for again.
      const isWanted = isBulk(form) || returned || (sent === keyOf(form) && !succeeded);
      if ("posted" in notice.dataset && (!isBulk(form) || sent === keyOf(form))) {
        touched.add(form);
        // Back then opens the form, and does not offer to send it again.
        if (!isBulk(form)) history.replaceState(null, "", location.href);
      } else if (!isWanted) sessionStorage.removeItem(keyOf(form));
      else if (draft && draft !== read(form)) restore(form, draft);
    }
  });
}
